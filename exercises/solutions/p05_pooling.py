"""5. Pooling."""

import numpy as np
from numpy import ndarray as Array

from .p03_patches import patches, patches_backward


def avg_pool(x: Array, window: int) -> Array:
    return patches(x, window, window)[:, ::window, ::window].mean(axis=(3, 4))


def avg_pool_backward(dy: Array, x: Array, window: int) -> Array:
    dp = np.zeros_like(patches(x, window, window))
    dp[:, ::window, ::window] = dy[:, :, :, None, None] / window**2
    return patches_backward(dp, x, window, window)


def max_pool(x: Array, window: int) -> Array:
    return patches(x, window, window)[:, ::window, ::window].max(axis=(3, 4))


def max_pool_backward(dy: Array, x: Array, window: int) -> Array:
    p = patches(x, window, window)
    winner = p[:, ::window, ::window].reshape(*dy.shape[:3], window**2, -1).argmax(axis=3)
    places, dp = np.arange(window**2).reshape(window, window, 1), np.zeros_like(p)
    dp[:, ::window, ::window] = dy[:, :, :, None, None] * (winner[:, :, :, None, None] == places)
    return patches_backward(dp, x, window, window)
