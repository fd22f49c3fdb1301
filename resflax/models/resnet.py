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
    """Called with `features`, `stride`, `name`, and the block's place as `block_index` and `num_blocks`."""
    order: str = "original"
    stem: str = "cifar"
    stem_stride: int = 1
    widen_factor: int | None = None
    """A wide ResNet (Zagoruyko and Komodakis 2016) multiplies the width of every stage, and leaves its stem alone."""
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Features:
        layers, x = self.layers, self.first_layers(x, train)
        for stage, (width, count) in enumerate(zip(self.widths, self.blocks, strict=True), 1):
            for i in range(count):
                shape = dict(features=width * (self.widen_factor or 1), stride=2 if stage > 1 and i == 0 else 1)
                place = dict(block_index=sum(self.blocks[: stage - 1]) + i, num_blocks=sum(self.blocks))
                x = self.block(name=f"stage{stage}_block{i + 1}", **shape, **place)(x, train=train)
        if self.order == "preactivation":
            x = norm_and_activate(layers, x, train, self.order, "final_norm")
        x = layers.dropout(self.dropout, "dropout")(layers.ops.global_pool(x), train)
        return layers.dense(self.num_classes, "head")(x)

    @nn.nowrap
    def first_layers(self, x: Images, train: bool) -> Images:
        """The stem. `cifar` is a 3x3 convolution. `imagenet` is a 7x7 one and max pooling, which each halve the image.

        `deep` is ResNet-D's (He et al. 2019), with three 3x3 convolutions in place of the 7x7 one.
        """
        layers, width = self.layers, self.widths[0]
        if self.stem == "deep":
            for number, stride in ((1, 2), (2, 1)):
                x = layers.conv(max(width // 2, 1), 3, stride, name=f"stem_conv{number}")(x)
                x = norm_and_activate(layers, x, train, self.order, f"stem_norm{number}")
        kernel, stride = {"cifar": (3, self.stem_stride), "imagenet": (7, 2), "deep": (3, 1)}[self.stem]
        x = layers.conv(width, kernel, stride, name="stem_conv")(x)
        # A pre-activation block begins with this step, so the stem's is owed after the last block.
        if self.order != "preactivation":
            x = norm_and_activate(layers, x, train, self.order, "stem_norm")
        return x if self.stem == "cifar" else layers.ops.max_pool(x, window=3, stride=2, padding=layers.padding(3))
