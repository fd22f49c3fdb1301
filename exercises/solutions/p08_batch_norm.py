"""8. Batch normalisation."""

import numpy as np
from numpy import ndarray as Array


def batch_norm(x: Array, scale: Array, bias: Array) -> Array:
    axes = (0, 1, 2)
    return scale * (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-5) + bias


def batch_norm_backward(dy: Array, x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    axes = (0, 1, 2)
    deviation = np.sqrt(x.var(axes) + 1e-5)
    z = (x - x.mean(axes)) / deviation
    dx = scale / deviation * (dy - dy.mean(axes) - z * (dy * z).mean(axes))
    return dx, (dy * z).sum(axes), dy.sum(axes)
