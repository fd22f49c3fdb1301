"""Fine-tunes DINOv2's small ViT on your own images. It is more accurate than `finetune`, and takes longer.

python -m resflax.main --config=configs/finetune_dinov2.py --config.data.source=photos/
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.get_config("finetune")
    config.init_from = "timm/vit_small_patch14_dinov2.lvd142m"
    config.augment.rotate = 0
    config.augment.zoom = 0.15
    config.optimizer.learning_rate = 6e-6  # Its features are nearly right already.
    config.optimizer.groups = {"*.head.*": {"rate_scale": 300}}
    config.train.epochs = 6
    config.test.preview = 100
    return config
