"""4. Stride and padding."""

import numpy as np
from numpy import ndarray as Array

from .p03_patches import conv, conv_backward


def strided_conv(x: Array, w: Array, stride: int, padding: int) -> Array:
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    return conv(padded, w)[:, ::stride, ::stride]


def strided_conv_backward(dy: Array, x: Array, w: Array, stride: int, padding: int) -> tuple[Array, Array]:
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    every = np.zeros((len(x), padded.shape[1] - w.shape[0] + 1, padded.shape[2] - w.shape[1] + 1, w.shape[3]), dy.dtype)
    every[:, ::stride, ::stride] = dy
    dpadded, dw = conv_backward(every, padded, w)
    return dpadded[:, padding : padding + x.shape[1], padding : padding + x.shape[2]], dw
