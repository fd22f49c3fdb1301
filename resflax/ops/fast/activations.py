"""ReLU's backward, for XLA's CPU backend."""

import jax

from resflax.ops import activations as textbook
from resflax.ops.arrays import widen


def relu_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    """In float32, which compiles to vector instructions. In bfloat16 it compiles to a branch for each element."""
    return textbook.relu_backward(widen(dy), widen(x)).astype(dy.dtype)
