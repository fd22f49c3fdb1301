"""The CNN: stages of convolution and pooling, then dense layers."""

import flax.linen as nn

from resflax.models.layers import Layers
from resflax.ops.arrays import Features, Images, widen
from resflax.ops.windows import Padding


class CNN(nn.Module):
    """Each stage is `convs_per_stage` times (convolution, normalisation if `norm`, activation), then pooling."""

    num_classes: int
    layers: Layers
    widths: tuple[int, ...]
    convs_per_stage: int = 1
    kernel: int = 3
    stride: int = 1
    padding: Padding = "same"
    norm: bool = False
    pool: str | None = "max"
    pool_window: int = 2
    pool_stride: int | None = None
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Features:
        layers = self.layers
        for stage, width in enumerate(self.widths, 1):
            for i in range(1, self.convs_per_stage + 1):
                stride = self.stride if i == 1 else 1
                x = layers.conv(width, self.kernel, stride, self.padding, name=f"stage{stage}_conv{i}")(x)
                if self.norm:
                    x = layers.norm(f"stage{stage}_norm{i}")(x, train)
                x = layers.activate(x)
            if self.pool:
                pool = layers.ops.max_pool if self.pool == "max" else layers.ops.avg_pool
                x = pool(x, window=self.pool_window, stride=self.pool_stride)
        x = x.reshape(len(x), -1)
        for i, width in enumerate(self.hidden, 1):
            x = layers.activate(layers.dense(width, f"hidden{i}")(x))
        x = layers.dropout(self.dropout, "dropout")(x, train)
        return layers.dense(self.num_classes, "head")(widen(x))
