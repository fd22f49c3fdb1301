"""4. Stride and padding.

Each image gets a border of zeros, `padding` wide. A stride of t then moves the filter t pixels at a time:

    y[n, i, j, k] = sum over r, s, c of  padded[n, t * i + r, t * j + s, c] * w[r, s, c, k]

There is an output only where the whole filter fits, so the last rows and columns may never be reached. The padding may
be 0.

One way is to see this as three steps: pad, convolve as in problem 3, and keep some of the outputs. Then work out the
backward of each step, and take them in reverse.
"""

import numpy as np
from numpy import ndarray as Array

from .p03_patches import conv, conv_backward


def strided_conv(x: Array, w: Array, stride: int, padding: int) -> Array:
    """Return y, which has (H + 2 * padding - R) // stride + 1 rows."""
    raise NotImplementedError


def strided_conv_backward(dy: Array, x: Array, w: Array, stride: int, padding: int) -> tuple[Array, Array]:
    """Return dx and dw."""
    raise NotImplementedError
