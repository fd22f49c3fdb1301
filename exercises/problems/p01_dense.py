"""1. The dense layer.

A dense layer takes N examples of C features to N examples of K features:

    y[n, k] = sum over c of  x[n, c] * w[c, k]  +  b[k]

Training needs the gradient of the loss L with respect to each input. A backward pass is given `dy`, which holds dL/dy
and has the shape of y, and then the forward's own arguments. It returns dL/dx and so on, each shaped like its input.

Find the outputs that one x[n, c] affects, and add up its effects on L through them. Do the same for w and b, and then
write each sum as a matrix product or a sum along an axis.
"""

import numpy as np
from numpy import ndarray as Array


def dense(x: Array, w: Array, b: Array) -> Array:
    """Take x (N, C), w (C, K) and b (K,) to y (N, K)."""
    raise NotImplementedError


def dense_backward(dy: Array, x: Array, w: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return dx, dw and db."""
    raise NotImplementedError
