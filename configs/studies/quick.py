"""Do shortcuts help? The same question on the bundled digits, in minutes on a CPU. It needs no network.

python -m resflax.main study --config=configs/studies/quick.py
"""

import resflax


def get_config() -> resflax.Study:
    base = resflax.get_config("quickstart")
    base.train.epochs = 6
    variants = {
        f"{name}{depth}": {"model.depth": depth, "model.shortcuts": name == "resnet"}
        for depth in (56, 14)
        for name in ("plain", "resnet")
    }
    return resflax.Study(base, variants, seeds=3)
