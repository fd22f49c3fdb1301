"""ResNet and PlainNet: a stem, stages of blocks, global pooling and a dense head."""

from collections.abc import Callable

import flax.linen as nn

from resflax.models.block import norm_and_activate
from resflax.models.layers import Layers
from resflax.ops.arrays import Features, Images


class ResNet(nn.Module):
    """Stage i has `blocks[i]` blocks of `widths[i]` channels. Each stage after the first halves the image."""

    num_classes: int
    layers: Layers
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    block: Callable[..., nn.Module]
    """Called with `features`, `stride` and `name`."""
    order: str = "original"
    stem: str = "cifar"
    """`cifar` is a 3x3 convolution. `imagenet` is a 7x7 one and max pooling, each of which halves the image."""
    stem_stride: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Features:
        layers = self.layers
        kernel, stride = (7, 2) if self.stem == "imagenet" else (3, self.stem_stride)
        x = layers.conv(self.widths[0], kernel, stride, name="stem_conv")(x)
        # A pre-activation block begins with this step, so the stem's is owed after the last block.
        if self.order != "preactivation":
            x = norm_and_activate(layers, x, train, self.order, "stem_norm")
        if self.stem == "imagenet":
            x = layers.ops.max_pool(x, window=3, stride=2, padding=layers.padding(3))
        for stage, (width, count) in enumerate(zip(self.widths, self.blocks, strict=True), 1):
            for i in range(1, count + 1):
                stride = 2 if stage > 1 and i == 1 else 1
                x = self.block(features=width, stride=stride, name=f"stage{stage}_block{i}")(x, train=train)
        if self.order == "preactivation":
            x = norm_and_activate(layers, x, train, self.order, "final_norm")
        x = layers.dropout(self.dropout, "dropout")(layers.ops.global_pool(x), train)
        return layers.dense(self.num_classes, "head")(x)
