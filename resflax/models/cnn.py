"""The CNN: stages of convolution and pooling, then dense layers."""

import flax.linen as nn

from resflax.models.layers import Layers
from resflax.ops.arrays import Features, Images, widen
from resflax.ops.windows import Padding, Slide, slides


class CNN(nn.Module):
    """Each stage is `convs_per_stage` times (convolution, normalisation if `norm`, activation), then pooling.

    `pool_first` moves the pooling to just after the stage's first convolution, so the rest works on fewer pixels.
    """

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
    pool_first: bool = False
    global_pool: str | None = None
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Features:
        layers = self.layers
        for stage, width in enumerate(self.widths, 1):
            for i in range(1, self.convs_per_stage + 1):
                stride, pools = self.stride if i == 1 else 1, self.pool_first and self.pool and i == 1
                padding = self.padding_before_pool(x) if pools else self.padding
                x = layers.conv(width, self.kernel, stride, padding, name=f"stage{stage}_conv{i}")(x)
                if pools:
                    x = self.pooled(x)
                if self.norm:
                    x = layers.norm(f"stage{stage}_norm{i}")(x, train)
                x = layers.activate(x)
            if not self.pool_first:
                x = self.pooled(x)
        if self.global_pool:
            x = layers.ops.max_pool(x, window=x.shape[1:3]) if self.global_pool == "max" else layers.ops.global_pool(x)
        x = x.reshape(len(x), -1)
        for i, width in enumerate(self.hidden, 1):
            x = layers.activate(layers.dense(width, f"hidden{i}")(x))
        x = layers.dropout(self.dropout, "dropout")(x, train)
        return layers.dense(self.num_classes, "head")(widen(x))

    @nn.nowrap
    def padding_before_pool(self, x: Images) -> Padding:
        """Return a convolution's padding, cut at the far edges where the pooling would drop the rows and columns.

        On a 7x7 image, 2x2 pooling drops a quarter of the pixels.
        """

        def trimmed(axis: Slide) -> tuple[int, int]:
            dropped = max(axis.stops - self.pool_window, 0) % (self.pool_stride or self.pool_window)
            return axis.before, max(axis.after - dropped * axis.stride, 0)

        rows, cols = slides(x, self.kernel, self.stride, self.layers.padding(self.kernel, self.padding))
        return trimmed(rows), trimmed(cols)

    @nn.nowrap
    def pooled(self, x: Images) -> Images:
        if self.pool is None:
            return x
        pool = self.layers.ops.max_pool if self.pool == "max" else self.layers.ops.avg_pool
        return pool(x, window=self.pool_window, stride=self.pool_stride)
