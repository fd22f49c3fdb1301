"""94% on CIFAR-10 in few operations, after Keller Jordan's airbench and hiverge's speed run.

python -m resflax.main --config=configs/cifar10_fast.py
"""

from ml_collections import ConfigDict

import resflax


def get_config() -> ConfigDict:
    config = resflax.default_config()
    config.data.source = "cifar10"
    config.model.name = "cnn"
    config.model.whiten = True
    config.model.widths = (64, 256, 256)
    config.model.convs_per_stage = 2
    config.model.pool_first = True
    config.model.global_pool = "max"
    config.model.norm = True
    config.model.norm_scale = False
    config.model.norm_momentum = 0.8
    config.model.activation = "silu"
    config.model.init = "identity"
    config.model.dense_bias = False
    config.augment.flip = "alternate"
    config.augment.crop = 2
    config.augment.reflect = True
    config.augment.brightness = 0.1
    config.augment.contrast = 0.13
    config.loss.label_smoothing = 0.2
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.17
    config.optimizer.momentum = 0.65
    config.optimizer.groups = {
        "*.bias": {"momentum": 0.85, "rate_scale": 310, "weight_decay": 4e-5},
        "whiten.bias": {"momentum": 0.85, "rate_scale": 60, "weight_decay": 4e-5},
        "*.head.kernel": {"momentum": 0.85, "rate_scale": 0.06, "weight_decay": 0.2},
    }
    config.schedule.name = "linear"
    config.train.batch_size = 1000
    config.train.epochs = 12
    config.train.scales = (0.625,) * 2 + (0.75,) * 5 + (0.875,) * 2 + (1.0,) * 3
    config.test.mirror = True
    config.test.shift = 1
    return config
