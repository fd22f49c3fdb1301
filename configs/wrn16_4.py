"""The wide ResNet WRN-16-4 on CIFAR-10, as in Zagoruyko and Komodakis 2016, without dropout.

python -m resflax.main --config=configs/wrn16_4.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "cifar10"
    config.model.depth = 16
    config.model.widen_factor = 4
    config.model.order = "preactivation"
    config.model.projection = "activated"
    config.model.even_padding = True
    config.augment.crop = 4
    config.augment.reflect = True
    config.augment.flip = True
    config.optimizer.options = {"nesterov": True}
    config.optimizer.weight_decay = 5e-4
    config.schedule.name = "step"
    config.schedule.milestones = (0.3, 0.6, 0.8)
    config.schedule.factor = 0.2
    config.train.epochs = 200
    return config
