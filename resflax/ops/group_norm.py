"""Layer and group normalisation. Unlike batch normalisation, each takes its means within one example.

    z = (x - mean(x)) / sqrt(variance(x) + epsilon)
    y = scale * z + bias

Layer normalisation takes them over the channels at one position. Group normalisation takes them over every position
and a group of the channels.
"""

import jax
from jax import lax

from resflax.ops.arrays import PerChannel, channel_sum, spread, widen

Axes = tuple[int, ...]
WITHIN_GROUP = (1, 3)
"""The positions, and a group's channels, in the result of `in_groups`."""


def standardize(x: jax.Array, axes: Axes, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """Return z, and one over the deviation that it was divided by."""
    centred = widen(x) - widen(x).mean(axes, keepdims=True)
    inverse_std = lax.rsqrt((centred**2).mean(axes, keepdims=True) + epsilon)
    return centred * inverse_std, inverse_std


def standardize_backward(dz: jax.Array, z: jax.Array, inverse_std: jax.Array, axes: Axes) -> jax.Array:
    """An input reaches z three ways, one for each term: directly, through the mean and through the variance."""
    return inverse_std * (dz - dz.mean(axes, keepdims=True) - z * (dz * z).mean(axes, keepdims=True))


def layer_norm(x: jax.Array, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5) -> jax.Array:
    z, _ = standardize(x, (-1,), epsilon)
    return (z * spread(scale, x) + spread(bias, x)).astype(x.dtype)


def layer_norm_backward(
    dy: jax.Array, x: jax.Array, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5
) -> tuple[jax.Array, PerChannel, PerChannel]:
    """The scale differs among the values that share a mean, so it goes inside the means, and not in front of them."""
    z, inverse_std = standardize(x, (-1,), epsilon)
    dx = standardize_backward(widen(dy) * spread(scale, x), z, inverse_std, (-1,))
    return dx.astype(x.dtype), channel_sum(widen(dy) * z), channel_sum(dy)


def in_groups(x: jax.Array, groups: int) -> jax.Array:
    """Reshape to examples, positions, groups and the channels of a group."""
    return x.reshape(len(x), -1, groups, x.shape[-1] // groups)


def group_norm(x: jax.Array, scale: PerChannel, bias: PerChannel, *, groups: int, epsilon: float = 1e-5) -> jax.Array:
    z, _ = standardize(in_groups(x, groups), WITHIN_GROUP, epsilon)
    return (z.reshape(x.shape) * spread(scale, x) + spread(bias, x)).astype(x.dtype)


def group_norm_backward(
    dy: jax.Array, x: jax.Array, scale: PerChannel, bias: PerChannel, *, groups: int, epsilon: float = 1e-5
) -> tuple[jax.Array, PerChannel, PerChannel]:
    z, inverse_std = standardize(in_groups(x, groups), WITHIN_GROUP, epsilon)
    dx = standardize_backward(in_groups(widen(dy) * spread(scale, x), groups), z, inverse_std, WITHIN_GROUP)
    return dx.reshape(x.shape).astype(x.dtype), channel_sum(widen(dy) * z.reshape(x.shape)), channel_sum(dy)
