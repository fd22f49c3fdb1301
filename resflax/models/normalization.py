"""The normalisation layers, by the values of `model.normalization`."""

import math
from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers

from resflax.ops.arrays import PerChannel
from resflax.ops.norm import warming_decay

if TYPE_CHECKING:
    from resflax.models.layers import Layers


class Norm(nn.Module):
    """No normalisation. The other kinds add theirs to it."""

    layers: "Layers"
    first_scale: float = 1.0

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return x

    @nn.nowrap
    def scale_and_bias(self, channels: int) -> tuple[PerChannel, PerChannel]:
        start = initializers.constant(self.first_scale)
        scale = self.param("scale", start, channels) if self.layers.norm_scale else jnp.ones(channels)
        return scale, self.param("bias", initializers.zeros, channels)


class BatchNorm(Norm):
    """Batch normalisation, with running averages of the statistics for evaluation."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        ops, channels, epsilon = self.layers.ops, x.shape[-1], self.layers.norm_epsilon
        scale, bias = self.scale_and_bias(channels)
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


class GroupNorm(Norm):
    """Group normalisation (Wu and He 2018). Channels that do not divide into `norm_groups` take a factor of it."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        layers, groups = self.layers, math.gcd(self.layers.norm_groups, x.shape[-1])
        return layers.ops.group_norm(x, *self.scale_and_bias(x.shape[-1]), groups=groups, epsilon=layers.norm_epsilon)


class LayerNorm(Norm):
    """Layer normalisation (Ba et al. 2016), over the channels at each position."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        return self.layers.ops.layer_norm(x, *self.scale_and_bias(x.shape[-1]), epsilon=self.layers.norm_epsilon)


NORMALIZATIONS: dict[str, type[Norm]] = {"batch": BatchNorm, "group": GroupNorm, "layer": LayerNorm, "none": Norm}
