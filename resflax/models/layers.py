"""Layers: each holds an op's weights and calls the op.

Weights and statistics are float32. A layer computes in the precision of its input.
"""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
from jax.nn import initializers

from resflax.models.initializers import INITIALIZERS
from resflax.models.normalization import NORMALIZATIONS, BatchNorm, LayerNorm
from resflax.ops.arrays import Features, Images
from resflax.ops.dropout import dropout_mask
from resflax.ops.grouped import reach
from resflax.ops.rules import Ops
from resflax.ops.windows import Padding, Size, pair


@dataclasses.dataclass(frozen=True)
class Layers:
    """Makes layers that share one network's choices, so that a block takes one argument in place of nine."""

    ops: Ops = dataclasses.field(default_factory=Ops)
    init: str = "he"
    activation: str = "relu"
    conv_bias: bool = False
    dense_bias: bool = True
    patches: bool = False
    even_padding: bool = False
    normalization: str = "batch"
    norm_groups: int = 32
    norm_scale: bool = True
    norm_momentum: float = 0.9
    norm_epsilon: float = 1e-5

    def conv(
        self,
        features: int,
        kernel: Size = 3,
        stride: Size = 1,
        padding: Padding = "same",
        name: str | None = None,
        *,
        groups: int = 1,
        dilation: Size = 1,
    ) -> "Conv":
        padding = self.padding(reach(kernel, dilation), padding)
        return Conv(self, features, kernel, stride, padding, groups, dilation, name=name)

    def padding(self, kernel: Size, padding: Padding = "same") -> Padding:
        """At a stride of 2, TensorFlow's `same` may pad only the far edges. PyTorch's networks pad all alike."""
        if padding != "same" or not self.even_padding:
            return padding
        rows, cols = (((side - 1) // 2, side // 2) for side in pair(kernel))
        return rows, cols

    def dense(self, features: int, name: str | None = None) -> "Dense":
        return Dense(self, features, name=name)

    def norm(self, name: str | None = None, *, scale: float = 1.0) -> nn.Module:
        """Return the network's kind of normalisation, with a scale that starts at `scale`."""
        return NORMALIZATIONS[self.normalization](self, scale, name=name)

    def batch_norm(self, name: str | None = None) -> BatchNorm:
        return BatchNorm(self, name=name)

    def layer_norm(self, name: str | None = None) -> "LayerNorm":
        return LayerNorm(self, name=name)

    def scale(self, start: float, name: str | None = None) -> "Scale":
        return Scale(self, start, name=name)

    def dropout(self, rate: float, name: str | None = None) -> "Dropout":
        return Dropout(self, rate, name=name)

    def drop_path(self, rate: float, name: str | None = None) -> "Dropout":
        """Stochastic depth (Huang et al. 2016): dropout of a whole residual branch, for each example."""
        return Dropout(self, rate, whole_examples=True, name=name)

    def activate(self, x: jax.Array) -> jax.Array:
        return getattr(self.ops, self.activation)(x)


class Conv(nn.Module):
    layers: Layers
    features: int
    kernel: Size
    stride: Size
    padding: Padding
    groups: int = 1
    dilation: Size = 1

    @nn.compact
    def __call__(self, x: Images) -> Images:
        ops, channels = self.layers.ops, x.shape[-1]
        if channels % self.groups or self.features % self.groups:
            raise ValueError(f"{channels} channels and {self.features} filters do not divide into {self.groups} groups")
        shape = (*pair(self.kernel), channels // self.groups, self.features)
        w = self.param("kernel", INITIALIZERS[self.layers.init], shape)
        conv: Callable[..., Images] = ops.patch_conv if self.layers.patches else ops.conv
        if self.groups > 1 or pair(self.dilation) != (1, 1):
            conv = functools.partial(ops.grouped_conv, dilation=self.dilation)
        y = conv(x, w.astype(x.dtype), stride=self.stride, padding=self.padding)
        return ops.add_bias(y, self.param("bias", initializers.zeros, self.features)) if self.layers.conv_bias else y


class Dense(nn.Module):
    layers: Layers
    features: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        ops = self.layers.ops
        w = self.param("kernel", INITIALIZERS[self.layers.init], (x.shape[-1], self.features))
        y = ops.dense(x, w.astype(x.dtype))
        return ops.add_bias(y, self.param("bias", initializers.zeros, self.features)) if self.layers.dense_bias else y


class Scale(nn.Module):
    """A trained factor for each channel, as in LayerScale (Touvron et al. 2021)."""

    layers: Layers
    start: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        factor = self.param("scale", initializers.constant(self.start), x.shape[-1])
        return self.layers.ops.scale(x, factor.reshape(*[1] * (x.ndim - 1), -1))


class Dropout(nn.Module):
    layers: Layers
    rate: float
    whole_examples: bool = False

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if not train or self.rate == 0:
            return x
        shape = (len(x), *[1] * (x.ndim - 1)) if self.whole_examples else x.shape
        keep = dropout_mask(self.make_rng("dropout"), shape, self.rate)
        return self.layers.ops.dropout(x, keep, rate=self.rate)
