"""Layers: each holds an op's weights and calls the op.

Weights and statistics are float32. A layer computes in the precision of its input.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers

from resflax.models.initializers import INITIALIZERS
from resflax.ops.arrays import Features, Images
from resflax.ops.dropout import dropout_mask
from resflax.ops.norm import warming_decay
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
    norm_scale: bool = True
    norm_momentum: float = 0.9
    norm_epsilon: float = 1e-5

    def conv(
        self, features: int, kernel: Size = 3, stride: Size = 1, padding: Padding = "same", name: str | None = None
    ) -> "Conv":
        return Conv(self, features, kernel, stride, self.padding(kernel, padding), name=name)

    def padding(self, kernel: Size, padding: Padding = "same") -> Padding:
        """At a stride of 2, TensorFlow's `same` may pad only the far edges. PyTorch's networks pad all alike."""
        if padding != "same" or not self.even_padding:
            return padding
        rows, cols = (((side - 1) // 2, side // 2) for side in pair(kernel))
        return rows, cols

    def dense(self, features: int, name: str | None = None) -> "Dense":
        return Dense(self, features, name=name)

    def norm(self, name: str | None = None) -> "BatchNorm":
        return BatchNorm(self, name=name)

    def dropout(self, rate: float, name: str | None = None) -> "Dropout":
        return Dropout(self, rate, name=name)

    def activate(self, x: jax.Array) -> jax.Array:
        return getattr(self.ops, self.activation)(x)


class Conv(nn.Module):
    layers: Layers
    features: int
    kernel: Size
    stride: Size
    padding: Padding

    @nn.compact
    def __call__(self, x: Images) -> Images:
        ops = self.layers.ops
        w = self.param("kernel", INITIALIZERS[self.layers.init], (*pair(self.kernel), x.shape[-1], self.features))
        conv = ops.patch_conv if self.layers.patches else ops.conv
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


class BatchNorm(nn.Module):
    """Batch normalisation, with running averages of the statistics for evaluation."""

    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        ops, channels, epsilon = self.layers.ops, x.shape[-1], self.layers.norm_epsilon
        scale = self.param("scale", initializers.ones, channels) if self.layers.norm_scale else jnp.ones(channels)
        bias = self.param("bias", initializers.zeros, channels)
        mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        variance = self.variable("batch_stats", "variance", jnp.ones, channels)
        updates = self.variable("batch_stats", "updates", jnp.zeros, ())
        if not train:
            return ops.normalize(x, scale, bias, mean.value, variance.value, epsilon=epsilon)
        if not self.is_initializing():
            momentum = warming_decay(self.layers.norm_momentum, updates.value)
            for running, batch in zip((mean, variance), ops.moments(jax.lax.stop_gradient(x)), strict=True):
                running.value = momentum * running.value + (1 - momentum) * batch
            updates.value = updates.value + 1
        return ops.batch_norm(x, scale, bias, epsilon=epsilon)


class Dropout(nn.Module):
    layers: Layers
    rate: float

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if not train or self.rate == 0:
            return x
        keep = dropout_mask(self.make_rng("dropout"), x.shape, self.rate)
        return self.layers.ops.dropout(x, keep, rate=self.rate)
