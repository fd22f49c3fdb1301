"""Fine-tunes an ImageNet ResNet-18 on your own images. The architecture and the image size come with the weights.

python -m resflax.main --config=configs/finetune.py --config.data.source=photos/
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.init_from = "timm/resnet18.a1_in1k"
    config.train.freeze = "statistics"  # Those of small batches are noisy, and would shift every trained layer's input.
    config.augment.rotate = 10
    config.augment.zoom = 0.3
    config.augment.reflect = True
    config.augment.brightness = 0.2
    config.augment.contrast = 0.2
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 2e-4
    config.optimizer.groups = {"*.head.*": {"rate_scale": 15}}
    config.optimizer.weight_decay = 0.05
    config.schedule.name = "one_cycle"
    config.train.batch_size = 32
    config.train.epochs = 10
    config.test.preview = 500
    return config
