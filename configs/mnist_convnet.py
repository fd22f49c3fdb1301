"""Two stages of convolution and pooling on all of MNIST.

python -m resflax.main --config=configs/mnist_convnet.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "mnist"
    config.model.name = "cnn"
    config.model.widths = (16, 32)
    config.model.convs_per_stage = 2
    config.model.norm = True
    config.model.dropout = 0.2
    config.augment.crop = 2
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 0.005
    config.optimizer.weight_decay = 0.05
    config.schedule.name = "one_cycle"
    config.train.epochs = 8
    return config
