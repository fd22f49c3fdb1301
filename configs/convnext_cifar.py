"""ConvNeXt-Atto on CIFAR-10, with patches of 2 pixels in place of 4. The recipe follows the paper's, and is not tuned.

python -m resflax.main --config=configs/convnext_cifar.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "cifar10"
    config.model.name = "convnext"
    config.model.size = "atto"
    config.model.patch_size = 2
    config.model.stochastic_depth = 0.1
    config.augment.resized_crop = 0.6
    config.augment.flip = True
    config.augment.mixup = 0.8
    config.augment.cutmix = 1.0
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 2e-3
    config.optimizer.weight_decay = 0.05
    config.schedule.name = "cosine"
    config.schedule.warmup = 0.05
    config.train.epochs = 200
    return config
