"""1. The dense layer."""

from numpy import ndarray as Array


def dense(x: Array, w: Array, b: Array) -> Array:
    return x @ w + b


def dense_backward(dy: Array, x: Array, w: Array, b: Array) -> tuple[Array, Array, Array]:
    return dy @ w.T, x.T @ dy, dy.sum(axis=0)
