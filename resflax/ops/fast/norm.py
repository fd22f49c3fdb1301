"""Batch normalisation with as few passes over the activations as possible.

The textbook form needs the mean before it can start on the variance, and z before it can start on the backward's
sums. Here every sum is over the raw inputs, and the correction is made afterwards on one number per channel.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import PerChannel, channel_sum, spread, widen

Sums = Callable[[jax.Array, jax.Array], tuple[PerChannel, PerChannel]]
"""From `a` and `b` to each channel's sums of `a` and of `a * b`, in at least float32."""
ONE_STAGE = 2048
"""A GPU sums up to this many numbers for each channel in one stage."""


def two_sums(a: jax.Array, b: jax.Array) -> tuple[PerChannel, PerChannel]:
    return channel_sum(a), channel_sum(widen(a) * widen(b))


def separate_sums(a: jax.Array, b: jax.Array) -> tuple[PerChannel, PerChannel]:
    """Compute `two_sums` with a cast of its own for each. XLA's CPU backend would write a shared cast out to memory."""
    a, b = map(lax.optimization_barrier, (a, b))
    first = channel_sum(a)
    a, b = map(lax.optimization_barrier, (a, b))
    return first, channel_sum(widen(a) * widen(b))


@jax.custom_jvp
def paired_sums(a: jax.Array, b: jax.Array) -> tuple[PerChannel, PerChannel]:
    """Compute `two_sums` as one reduction. A GPU sums in two stages, and would launch the second once for each sum."""
    if a.size // a.shape[-1] <= ONE_STAGE:
        return two_sums(a, b)
    a, b = widen(a), widen(b)
    zero, axes = jnp.zeros((), a.dtype), tuple(range(a.ndim - 1))
    return lax.reduce((a, a * b), (zero, zero), lambda p, q: (p[0] + q[0], p[1] + q[1]), axes)


@paired_sums.defjvp
def paired_sums_and_changes(inputs: tuple[jax.Array, ...], changes: tuple[jax.Array, ...]) -> tuple[Any, Any]:
    (a, b), (da, db) = map(widen, inputs), map(widen, changes)
    return paired_sums(*inputs), (channel_sum(da), channel_sum(da * b + a * db))


def moments(x: jax.Array, sums: Sums = two_sums) -> tuple[PerChannel, PerChannel]:
    """variance = mean(x^2) - mean(x)^2, which rounding can take just below zero."""
    count = x.size // x.shape[-1]
    mean, mean_square = (total / count for total in sums(x, x))
    return mean, jnp.maximum(mean_square - mean**2, 0)


def batch_norm(
    x: jax.Array, scale: PerChannel, bias: PerChannel, *, sums: Sums = two_sums, epsilon: float = 1e-5
) -> jax.Array:
    mean, variance = moments(x, sums)
    gain = scale * lax.rsqrt(variance + epsilon)
    return (widen(x) * spread(gain, x) + spread(bias - mean * gain, x)).astype(x.dtype)


def batch_norm_backward(
    dy: jax.Array,
    x: jax.Array,
    scale: PerChannel,
    bias: PerChannel,
    *,
    recast: bool,
    sums: Sums = two_sums,
    epsilon: float = 1e-5,
) -> tuple[jax.Array, PerChannel, PerChannel]:
    """Compute the textbook's dx with its terms collected: gain * dy + slope * x + offset.

    XLA's CPU backend would keep the forward pass's float32 copy of x until now, which nearly doubles a step's
    memory. `recast` has it cast x again.
    """
    count = x.size // x.shape[-1]
    mean, variance = moments(x, sums)
    inverse_std = lax.rsqrt(variance + epsilon)
    if recast:
        dy, x = lax.optimization_barrier((dy, x))
    dbias, products = sums(dy, x)
    dscale = (products - mean * dbias) * inverse_std
    gain = scale * inverse_std
    slope = -gain * inverse_std * dscale / count
    offset = -gain * dbias / count - slope * mean
    dx = spread(gain, x) * widen(dy) + spread(slope, x) * widen(x) + spread(offset, x)
    return dx.astype(x.dtype), dscale, dbias
