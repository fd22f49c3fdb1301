"""What normalisation does for a deep ResNet, and whether branches that start at zero do the same (De and Smith 2020).

It needs a GPU.

python -m resflax.main study --config=configs/studies/normalization.py
"""

from typing import Any

import resflax


def get_config() -> resflax.Study:
    kinds: dict[str, dict[str, Any]] = {
        "batch": {},
        "group": {"model.normalization": "group", "model.norm_groups": 8},
        "none": {"model.normalization": "none", "model.conv_bias": True},
    }
    variants = {
        f"{name}{suffix}": settings | {"model.zero_init": bool(suffix)}
        for name, settings in kinds.items()
        for suffix in ("", " from zero")
    }
    base = resflax.get_config("resnet56")
    base.schedule.warmup = 0.05
    return resflax.Study(base, variants, seeds=3)
