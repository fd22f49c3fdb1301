"""Dorian Lazar's ResNet-30 on CIFAR-10, as published: Keras's defaults, with no augmentation or schedule.

python -m resflax.main --config=configs/resnet30.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "cifar10"
    config.model.widths = (64, 128, 256, 512)
    config.model.blocks = (2, 5, 5, 2)
    config.model.depth = None
    config.model.order = "relu_norm"
    config.model.projection = True
    config.model.input_norm = "batch_norm"
    config.model.conv_bias = True
    config.model.init = "glorot"
    config.model.norm_momentum = 0.99
    config.model.norm_epsilon = 1e-3
    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.options = {"eps": 1e-7}
    config.train.epochs = 20
    return config
