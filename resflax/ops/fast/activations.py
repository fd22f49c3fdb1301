"""Activations, in the forms that suit XLA's CPU backend and cuDNN."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops import activations as textbook
from resflax.ops.arrays import widen


def relu_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    """Mask the gradient in float32, which vectorises. In bfloat16 it would compile to a branch for each element."""
    return textbook.relu_backward(widen(dy), widen(x)).astype(dy.dtype)


def relu(x: jax.Array) -> jax.Array:
    """cuDNN can take a maximum into the convolution before it. Autodiff would give this a slope of a half at 0."""
    return jnp.maximum(x, 0)


def relu_backward_from_output(dy: jax.Array, x: jax.Array) -> jax.Array:
    """Take the mask from the output, which the next layer has kept, so that the input need not be kept too."""
    return textbook.relu_backward(dy, relu(x))


def widened_relu(x: jax.Array) -> jax.Array:
    """Take the maximum in float32, for the same reason as `relu_backward`."""
    return relu(widen(x)).astype(x.dtype)


def recomputing(backward: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Make a backward start again from its input. XLA's CPU backend would keep the forward's float32 values for it."""
    return lambda dy, x: backward(*lax.optimization_barrier((dy, x)))
