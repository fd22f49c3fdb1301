"""ResNet-56 on CIFAR-10, as in He et al. 2015.

python -m resflax.main --config=configs/resnet56.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("resnet20")
    config.model.depth = 56
    return config
