"""ConvNeXt (Liu et al. 2022): a ResNet rebuilt one choice at a time after the vision transformer.

A block mixes positions with a 7x7 depthwise convolution, and then mixes channels with a perceptron.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn

from resflax.models.layers import Layers
from resflax.ops.arrays import Features, Images

SIZES: dict[str, dict[str, Any]] = {
    "atto": dict(widths=(40, 80, 160, 320), blocks=(2, 2, 6, 2)),
    "femto": dict(widths=(48, 96, 192, 384), blocks=(2, 2, 6, 2)),
    "pico": dict(widths=(64, 128, 256, 512), blocks=(2, 2, 6, 2)),
    "nano": dict(widths=(80, 160, 320, 640), blocks=(2, 2, 8, 2)),
    "tiny": dict(widths=(96, 192, 384, 768), blocks=(3, 3, 9, 3)),
    "small": dict(widths=(96, 192, 384, 768), blocks=(3, 3, 27, 3)),
    "base": dict(widths=(128, 256, 512, 1024), blocks=(3, 3, 27, 3)),
    "large": dict(widths=(192, 384, 768, 1536), blocks=(3, 3, 27, 3)),
    "xlarge": dict(widths=(256, 512, 1024, 2048), blocks=(3, 3, 27, 3)),
    "xxlarge": dict(widths=(384, 768, 1536, 3072), blocks=(3, 4, 30, 3)),
}
"""From `tiny` to `xlarge` they are the paper's, and the others are timm's."""


class ConvNeXtBlock(nn.Module):
    features: int
    layers: Layers
    shortcuts: bool = True
    layer_scale: float | None = 1e-6
    drop_rate: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        layers = self.layers
        y = layers.conv(self.features, kernel=7, groups=self.features, name="depthwise")(x)
        y = layers.dense(4 * self.features, "expand")(layers.layer_norm("norm")(y))
        y = layers.dense(self.features, "reduce")(layers.activate(y))
        if self.layer_scale is not None:
            # Near zero, the block starts as the identity. With no shortcut, that would let nothing through.
            y = layers.scale(self.layer_scale if self.shortcuts else 1.0, "layer_scale")(y)
        return x + layers.drop_path(self.drop_rate, "drop_path")(y, train) if self.shortcuts else y


class ConvNeXt(nn.Module):
    """The stem cuts the image into patches. Each stage after the first begins by halving it."""

    num_classes: int
    layers: Layers
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    block: Callable[..., nn.Module]
    """Called with `features`, `name`, and the block's place among all of them as `block_index` and `num_blocks`."""
    patch_size: int = 4
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Features:
        layers, patch, total = self.layers, self.patch_size, sum(self.blocks)
        x = layers.layer_norm("stem_norm")(layers.conv(self.widths[0], patch, patch, "valid", "stem_conv")(x))
        for stage, (width, count) in enumerate(zip(self.widths, self.blocks, strict=True), 1):
            if stage > 1:
                x = layers.conv(width, 2, 2, "valid", f"stage{stage}_conv")(layers.layer_norm(f"stage{stage}_norm")(x))
            for i in range(count):
                place = dict(block_index=sum(self.blocks[: stage - 1]) + i, num_blocks=total)
                x = self.block(features=width, name=f"stage{stage}_block{i + 1}", **place)(x, train=train)
        x = layers.layer_norm("final_norm")(layers.ops.global_pool(x))
        return layers.dense(self.num_classes, "head")(layers.dropout(self.dropout, "dropout")(x, train))
