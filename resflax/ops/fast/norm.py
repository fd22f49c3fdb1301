"""Batch normalisation with as few passes over the activations as possible.

The textbook form needs the mean before it can start on the variance, and z before it can start on the backward's
sums. Here every sum is over the raw inputs, and the correction is made afterwards on one number per channel.
"""

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import PerChannel, channel_sum, spread, widen


def moments(x: jax.Array) -> tuple[PerChannel, PerChannel]:
    """variance = mean(x^2) - mean(x)^2, which rounding can take just below zero."""
    count = x.size // x.shape[-1]
    mean = channel_sum(x) / count
    return mean, jnp.maximum(channel_sum(widen(x) * widen(x)) / count - mean**2, 0)


def batch_norm(x: jax.Array, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5) -> jax.Array:
    mean, variance = moments(x)
    gain = scale * lax.rsqrt(variance + epsilon)
    return (widen(x) * spread(gain, x) + spread(bias - mean * gain, x)).astype(x.dtype)


def batch_norm_backward(
    dy: jax.Array, x: jax.Array, scale: PerChannel, bias: PerChannel, *, recast: bool, epsilon: float = 1e-5
) -> tuple[jax.Array, PerChannel, PerChannel]:
    """Compute the textbook's dx with its terms collected: gain * dy + slope * x + offset.

    XLA's CPU backend would keep the forward pass's float32 copy of x until now, which nearly doubles a step's
    memory. `recast` has it cast x again.
    """
    count = x.size // x.shape[-1]
    mean, variance = moments(x)
    inverse_std = lax.rsqrt(variance + epsilon)
    if recast:
        dy, x = lax.optimization_barrier((dy, x))
    dbias = channel_sum(dy)
    dscale = (channel_sum(widen(dy) * widen(x)) - mean * dbias) * inverse_std
    gain = scale * inverse_std
    slope = -gain * inverse_std * dscale / count
    offset = -gain * dbias / count - slope * mean
    dx = spread(gain, x) * widen(dy) + spread(slope, x) * widen(x) + spread(offset, x)
    return dx.astype(x.dtype), dscale, dbias
