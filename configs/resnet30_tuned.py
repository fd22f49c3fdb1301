"""The same ResNet-30 for the same 20 epochs, with a modern recipe.

python -m resflax.main --config=configs/resnet30_tuned.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("resnet30")
    config.model.norm_momentum = 0.9
    config.augment.flip = "alternate"
    config.augment.crop = 4
    config.augment.reflect = True
    config.augment.cutout = 8
    config.augment.brightness = 0.1
    config.augment.contrast = 0.13
    config.loss.label_smoothing = 0.2
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.05
    config.optimizer.momentum = 0.8
    config.optimizer.options = {}
    config.schedule.name = "linear"
    config.schedule.warmup = 0.03
    config.train.batch_size = 256
    return config
