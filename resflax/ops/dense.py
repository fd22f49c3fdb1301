"""The dense layer's matrix product, and the bias that it and convolution add."""

import jax

from resflax.ops.arrays import Features, Matrix, PerChannel, channel_sum, spread, widen


def dense(x: Features, w: Matrix) -> Features:
    """y[n, k] = sum over c of  x[n, c] * w[c, k], where n stands for all the axes but the last."""
    return x @ w


def dense_backward(dy: Features, x: Features, w: Matrix) -> tuple[Features, Matrix]:
    """x[n, c] reaches every k through w[c, k], and w[c, k] reaches every n through x[n, c]."""
    return dy @ w.T, x.reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])


def add_bias(x: jax.Array, bias: PerChannel) -> jax.Array:
    """y[..., c] = x[..., c] + bias[c]"""
    return (widen(x) + spread(bias, x)).astype(x.dtype)


def add_bias_backward(dy: jax.Array, x: jax.Array, bias: PerChannel) -> tuple[jax.Array, PerChannel]:
    """A bias is used once at every position, so its gradient sums over them."""
    return dy, channel_sum(dy)
