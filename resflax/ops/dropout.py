"""Inverted dropout. The mask is an input, so that the op is pure and its backward sees the same mask."""

import jax
import jax.numpy as jnp


def dropout_mask(key: jax.Array, shape: tuple[int, ...], rate: float) -> jax.Array:
    """Draw a mask that is True for each element to keep."""
    return jax.random.bernoulli(key, 1 - rate, shape)


def dropout(x: jax.Array, keep: jax.Array, *, rate: float) -> jax.Array:
    """Zero the dropped elements and scale up the rest, which leaves the expected value unchanged."""
    return jnp.where(keep, x / (1 - rate), 0)


def dropout_backward(dy: jax.Array, x: jax.Array, keep: jax.Array, *, rate: float) -> jax.Array:
    """The forward pass multiplies each element by a constant, so the backward multiplies by the same one."""
    return jnp.where(keep, dy / (1 - rate), 0)
