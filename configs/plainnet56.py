"""PlainNet-56: ResNet-56 with its shortcuts off.

python -m resflax.main --config=configs/plainnet56.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("resnet56")
    config.model.shortcuts = False
    return config
