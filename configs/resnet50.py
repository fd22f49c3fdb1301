"""ResNet-50 on ImageNet, by the standard 90-epoch recipe (He et al. 2015, Goyal et al. 2017), for eight GPUs.

python -m resflax.main --config=configs/resnet50.py                                # As TFDS has prepared it.
python -m resflax.main --config=configs/resnet50.py --config.data.source=imagenet/  # With train/ and val/ folders.
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "imagenet2012"
    config.data.cache = False
    config.data.image_size = 224
    config.data.fit = "imagenet"
    config.model.stem = "imagenet"
    config.model.block = "bottleneck"
    config.model.widths = (64, 128, 256, 512)
    config.model.blocks = (3, 4, 6, 3)
    config.model.depth = None
    config.model.projection = True
    config.model.projection_norm = True
    config.model.even_padding = True
    config.model.zero_init = True
    config.augment.resized_crop = 0.08
    config.augment.flip = True
    config.optimizer.learning_rate = 0.4  # 0.1 for each 256 images of a batch.
    config.optimizer.options = {"nesterov": True}
    config.optimizer.weight_decay = 1e-4
    config.schedule.name = "step"
    config.schedule.warmup = 5 / 90
    config.schedule.milestones = (30 / 90, 60 / 90, 80 / 90)
    config.train.batch_size = 1024
    config.train.epochs = 90
    return config
