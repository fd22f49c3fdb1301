"""3. Convolution as patches."""

import numpy as np
from numpy import ndarray as Array

from .p01_dense import dense, dense_backward


def patches(x: Array, rows: int, cols: int) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(x, (rows, cols), axis=(1, 2))
    return windows.transpose(0, 1, 2, 4, 5, 3)


def patches_backward(dy: Array, x: Array, rows: int, cols: int) -> Array:
    dx, (height, width) = np.zeros_like(x), dy.shape[1:3]
    for r in range(rows):
        for s in range(cols):
            dx[:, r : r + height, s : s + width] += dy[:, :, :, r, s]
    return dx


def conv(x: Array, w: Array) -> Array:
    p, matrix = patches(x, *w.shape[:2]), w.reshape(-1, w.shape[-1])
    y = dense(p.reshape(-1, len(matrix)), matrix, np.zeros(w.shape[-1], w.dtype))
    return y.reshape(*p.shape[:3], -1)


def conv_backward(dy: Array, x: Array, w: Array) -> tuple[Array, Array]:
    p, matrix, bias = patches(x, *w.shape[:2]), w.reshape(-1, w.shape[-1]), np.zeros(w.shape[-1], w.dtype)
    dp, dw, _ = dense_backward(dy.reshape(-1, len(bias)), p.reshape(-1, len(matrix)), matrix, bias)
    return patches_backward(dp.reshape(p.shape), x, *w.shape[:2]), dw.reshape(w.shape)
