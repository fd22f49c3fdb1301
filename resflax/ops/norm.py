"""Batch normalisation. Means are taken per channel, over the batch and every position.

z = (x - mean(x)) / sqrt(variance(x) + epsilon)
y = scale * z + bias
"""

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import PerChannel, channel_sum, spread, widen


def moments(x: jax.Array) -> tuple[PerChannel, PerChannel]:
    """Return the mean and variance of each channel."""
    count = x.size // x.shape[-1]
    mean = channel_sum(x) / count
    return mean, channel_sum((widen(x) - spread(mean, x)) ** 2) / count


def warming_decay(decay: float, updates: jax.Array) -> jax.Array:
    """Return the decay of a running average after so many updates, which climbs from zero to `decay`.

    So the first update replaces the initial value outright, and a short run averages over about its latest tenth,
    not over weights that it has long since left behind.
    """
    return jnp.minimum(decay, updates / (updates + 10))


def normalize(
    x: jax.Array, scale: PerChannel, bias: PerChannel, mean: PerChannel, variance: PerChannel, *, epsilon: float
) -> jax.Array:
    """Normalise with the given statistics: the batch's own in training, their running averages in evaluation."""
    gain = scale * lax.rsqrt(variance + epsilon)
    return ((widen(x) - spread(mean, x)) * spread(gain, x) + spread(bias, x)).astype(x.dtype)


def normalize_backward(
    dy: jax.Array,
    x: jax.Array,
    scale: PerChannel,
    bias: PerChannel,
    mean: PerChannel,
    variance: PerChannel,
    *,
    epsilon: float,
) -> tuple[jax.Array, PerChannel, PerChannel, PerChannel, PerChannel]:
    """Here the statistics are inputs like any other, so x reaches the output in only one way."""
    inverse_std = lax.rsqrt(variance + epsilon)
    gain, dbias = scale * inverse_std, channel_sum(dy)
    dscale = channel_sum(widen(dy) * (widen(x) - spread(mean, x))) * inverse_std
    dx = (widen(dy) * spread(gain, x)).astype(x.dtype)
    return dx, dscale, dbias, -gain * dbias, -gain * inverse_std * dscale / 2


def batch_norm(x: jax.Array, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5) -> jax.Array:
    return normalize(x, scale, bias, *moments(x), epsilon=epsilon)


def batch_norm_backward(
    dy: jax.Array, x: jax.Array, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5
) -> tuple[jax.Array, PerChannel, PerChannel]:
    """dx = scale / sqrt(variance + epsilon) * (dy - mean(dy) - z * mean(dy * z))

    An input reaches the output three ways, one for each term: directly, through the mean and through the variance.
    """
    count = x.size // x.shape[-1]
    mean, variance = moments(x)
    inverse_std = lax.rsqrt(variance + epsilon)
    z = (widen(x) - spread(mean, x)) * spread(inverse_std, x)
    dbias = channel_sum(dy)
    dscale = channel_sum(widen(dy) * z)
    dx = spread(scale * inverse_std, x) * (widen(dy) - spread(dbias / count, x) - z * spread(dscale / count, x))
    return dx.astype(x.dtype), dscale, dbias
