"""PlainNet-20: ResNet-20 with its shortcuts off.

python -m resflax.main --config=configs/plainnet20.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("resnet20")
    config.model.shortcuts = False
    return config
