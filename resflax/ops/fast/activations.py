"""ReLU's backward, for XLA's CPU backend."""

import jax

from resflax.ops import activations as textbook
from resflax.ops.arrays import widen


def relu_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    """Mask the gradient in float32, which vectorises. In bfloat16 it would compile to a branch for each element."""
    return textbook.relu_backward(widen(dy), widen(x)).astype(dy.dtype)
