"""7. Dropout."""

from numpy import ndarray as Array


def dropout(x: Array, keep: Array, rate: float) -> Array:
    return x * keep / (1 - rate)


def dropout_backward(dy: Array, x: Array, keep: Array, rate: float) -> Array:
    return dy * keep / (1 - rate)
