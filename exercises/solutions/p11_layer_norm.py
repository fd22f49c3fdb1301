"""11. Extra: layer normalisation."""

import numpy as np
from numpy import ndarray as Array


def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    return scale * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + bias


def layer_norm_backward(dy: Array, x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    z, dz = (x - x.mean(-1, keepdims=True)) / deviation, dy * scale
    dx = (dz - dz.mean(-1, keepdims=True) - z * (dz * z).mean(-1, keepdims=True)) / deviation
    return dx, (dy * z).sum((0, 1)), dy.sum((0, 1))
