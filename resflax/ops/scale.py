"""Multiplying by a factor that several values share, such as a gate or a trained scale for each channel."""

import jax
import jax.numpy as jnp

from resflax.ops.arrays import widen


def scale(x: jax.Array, factor: jax.Array) -> jax.Array:
    """`factor` has as many axes as `x`, and a length of one along those that share it."""
    return (widen(x) * widen(factor)).astype(x.dtype)


def scale_backward(dy: jax.Array, x: jax.Array, factor: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slope of a product is its other factor. A shared factor adds up the gradients of all that share it."""
    shared = tuple(axis for axis, length in enumerate(factor.shape) if length == 1)
    return scale(dy, factor), jnp.sum(widen(dy) * widen(x), shared, keepdims=True).astype(factor.dtype)
