"""12. Extra: attention.

Each of T tokens has a query, a key and a value of D numbers. A token's output is a mean of all the values, weighted by
how well its query matches each key. For each example:

    y = softmax(q @ k.T / sqrt(D)) @ v

The softmax is taken along each row. Here no cross-entropy follows it, so you need the backward of the softmax alone.
"""

import numpy as np
from numpy import ndarray as Array

from .p06_softmax import softmax


def attention(q: Array, k: Array, v: Array) -> Array:
    """Take q, k and v, each (N, T, D), to y of the same shape."""
    raise NotImplementedError


def attention_backward(dy: Array, q: Array, k: Array, v: Array) -> tuple[Array, Array, Array]:
    """Return dq, dk and dv."""
    raise NotImplementedError
