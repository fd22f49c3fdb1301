"""What each part of `cifar10_fast` buys: the recipe with one part taken out, or one more put in.

python -m resflax.main study --config=configs/studies/parts.py
"""

from typing import Any

import resflax


def get_config() -> resflax.Study:
    groups = dict(resflax.get_config("cifar10_fast").optimizer.groups)
    del groups["whiten.bias"]
    variants: dict[str, dict[str, Any]] = {
        "whole recipe": {},
        "no whitening": {"model.whiten": False, "optimizer.groups": groups},
        "He initialisation": {"model.init": "he"},
        "Adam": {
            "optimizer.name": "adam",
            "optimizer.learning_rate": 0.003,
            "optimizer.momentum": 0.9,
            "optimizer.groups": {},
        },
        "one rate": {"optimizer.groups": {}},
        "random flips": {"augment.flip": True},
        "black edges": {"augment.reflect": False},
        "no colour jitter": {"augment.brightness": 0, "augment.contrast": 0},
        "full size": {"train.scales": (1.0,)},
        "with rotation": {"augment.rotate": 10},
        "with mixup": {"augment.mixup": 0.2},
    }
    return resflax.Study("cifar10_fast", variants, seeds=10)
