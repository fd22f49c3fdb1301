"""Do shortcuts help? ResNet-30 against PlainNet-30, with the published recipe. It needs a GPU.

python -m resflax.main study --config=configs/studies/shortcuts.py
"""

import resflax


def get_config() -> resflax.Study:
    return resflax.Study("resnet30", variants={"plain": {"model.shortcuts": False}, "residual": {}}, seeds=5)
