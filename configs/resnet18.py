"""The ImageNet ResNet-18 of He et al. 2015, trained from scratch. `finetune` starts the same network from ImageNet.

python -m resflax.main --config=configs/resnet18.py --config.data.source=photos/
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.image_size = 128
    config.model.stem = "imagenet"
    config.model.depth = 18
    config.model.widths = (64, 128, 256, 512)
    config.model.projection = True
    config.model.projection_norm = True
    config.model.even_padding = True
    config.augment.flip = True
    config.augment.rotate = 10
    config.augment.zoom = 0.3
    config.augment.reflect = True
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.weight_decay = 0.05
    config.schedule.name = "one_cycle"
    config.train.batch_size = 32
    config.train.epochs = 30
    config.test.preview = 500
    return config
