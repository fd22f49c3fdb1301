"""PlainNet-30: ResNet-30 with its shortcuts off.

python -m resflax.main --config=configs/plainnet30.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("resnet30")
    config.model.shortcuts = False
    return config
