"""The wide ResNet WRN-28-10 on CIFAR-10, as in Zagoruyko and Komodakis 2016, without dropout.

python -m resflax.main --config=configs/wrn28_10.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("wrn16_4")
    config.model.depth = 28
    config.model.widen_factor = 10
    return config
