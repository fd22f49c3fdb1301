"""3. Convolution as patches.

Images have the axes (N, H, W, C): example, row, column and channel. K filters of R rows and S columns have the axes
(R, S, C, K). A convolution lays each filter on the image wherever it fits:

    y[n, i, j, k] = sum over r, s, c of  x[n, i + r, j + s, c] * w[r, s, c, k]

That is a dense layer with no bias, applied to every patch of the image. So first copy the patches out, and then reuse
problem 1. Loop over the R * S places in a filter if you like, but not over images or pixels: problem 10 trains on this.

Patches overlap. What does that mean for the gradient of a pixel?
"""

import numpy as np
from numpy import ndarray as Array

from .p01_dense import dense, dense_backward


def patches(x: Array, rows: int, cols: int) -> Array:
    """Return p with p[n, i, j, r, s, c] = x[n, i + r, j + s, c], for patches of `rows` by `cols` pixels."""
    raise NotImplementedError


def patches_backward(dy: Array, x: Array, rows: int, cols: int) -> Array:
    """Return dx, given a dy that is shaped like the patches."""
    raise NotImplementedError


def conv(x: Array, w: Array) -> Array:
    """Take x (N, H, W, C) and w (R, S, C, K) to y (N, H - R + 1, W - S + 1, K)."""
    raise NotImplementedError


def conv_backward(dy: Array, x: Array, w: Array) -> tuple[Array, Array]:
    """Return dx and dw."""
    raise NotImplementedError
