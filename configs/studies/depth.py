"""Deep plain networks get worse, even on their training data, and residual ones do not (He et al. 2015).

It needs a GPU.

python -m resflax.main study --config=configs/studies/depth.py
"""

import resflax


def get_config() -> resflax.Study:
    variants: dict[str, dict[str, float]] = {
        f"{name}{depth}": {"model.depth": depth, "model.shortcuts": name == "resnet"}
        for name in ("plain", "resnet")
        for depth in (20, 56, 110)
    }
    for name in ("plain110", "resnet110"):
        variants[name]["schedule.warmup"] = 400 / 64_000  # The paper's deepest network starts with 400 gentler steps.
    return resflax.Study("resnet20", variants, seeds=3)
