"""One network for MNIST, as accurate as a few minutes on a CPU can make it.

python -m resflax.main --config=configs/mnist_best.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "mnist"
    config.model.name = "cnn"
    config.model.widths = (32, 96, 192)
    config.model.convs_per_stage = 3
    config.model.pool_first = True
    config.model.global_pool = "avg"
    config.model.norm = True
    config.model.activation = "silu"
    config.model.init = "identity"
    config.augment.crop = 2
    config.augment.rotate = 15.0
    config.augment.zoom = 0.15
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.04
    config.optimizer.momentum = 0.8
    config.schedule.name = "linear"
    config.train.batch_size = 256
    config.train.epochs = 20
    config.test.shift = 1
    return config
