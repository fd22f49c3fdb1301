"""A small ResNet on the bundled MNIST sample. It needs no network.

python -m resflax.main
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.model.depth = 8
    config.model.stem_stride = 2
    config.augment.crop = 2
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 0.01
    config.optimizer.weight_decay = 0.05
    config.schedule.name = "one_cycle"
    config.train.batch_size = 64
    config.train.epochs = 12
    return config
