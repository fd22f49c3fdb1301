"""Half the depth of ViT-Tiny on CIFAR-10, with patches of 4 pixels and the recipe of `convnext_cifar`.

python -m resflax.main --config=configs/vit_cifar.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("convnext_cifar")
    config.model.name = "vit"
    config.model.size = None
    config.model.widths = (192,)
    config.model.blocks = (6,)
    config.model.patch_size = 4
    config.optimizer.learning_rate = 1e-3
    return config
