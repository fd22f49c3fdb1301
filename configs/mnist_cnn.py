"""The tutorial CNN: one convolution, tanh, dropout and a dense layer, on 1,000 digits. It needs no network.

python -m resflax.main --config=configs/mnist_cnn.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.precision = "float32"
    config.data.train_size = 1000
    config.model.name = "cnn"
    config.model.input_norm = "scale"
    config.model.widths = (16,)
    config.model.padding = "valid"
    config.model.patches = True
    config.model.activation = "tanh"
    config.model.pool = None
    config.model.dropout = 0.5
    config.model.dense_bias = False
    config.model.init = "tutorial"
    config.optimizer.learning_rate = 0.2
    config.optimizer.momentum = 0.0
    config.train.epochs = 20
    return config
