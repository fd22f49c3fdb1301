"""ResNet-20 on CIFAR-10, as in He et al. 2015.

python -m resflax.main --config=configs/resnet20.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "cifar10"
    config.augment.crop = 4
    config.augment.flip = True
    config.optimizer.weight_decay = 1e-4
    config.schedule.name = "step"
    config.train.epochs = 164  # The paper's 64,000 steps.
    return config
