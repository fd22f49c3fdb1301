"""Max, average and global pooling. With no stride given, windows tile the image; a smaller stride overlaps them."""

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Features, Images, widen
from resflax.ops.windows import Padding, Size, slides, windows, windows_backward


def max_pool(x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid") -> Images:
    """Take the largest value in each window. Padding never wins."""
    rows, cols = slides(x, window, stride or window, padding)
    return lax.reduce_window(
        x,
        -jnp.inf,
        lax.max,
        window_dimensions=(1, rows.window, cols.window, 1),
        window_strides=(1, rows.stride, cols.stride, 1),
        padding=((0, 0), rows.padding, cols.padding, (0, 0)),
    )


def max_pool_backward(
    dy: Images, x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid"
) -> Images:
    """Only the winner of a window affects the output, so it takes the whole gradient. In a tie, the first wins."""
    rows, cols = slides(x, window, stride or window, padding)
    winner = windows(x, rows, cols, fill=-jnp.inf).argmax(axis=3)
    won = jax.nn.one_hot(winner, rows.window * cols.window, axis=3, dtype=dy.dtype)
    return windows_backward(won * dy[:, :, :, None], rows, cols)


def avg_pool(x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid") -> Images:
    """Take the mean of each window. Padding counts as zeros."""
    rows, cols = slides(x, window, stride or window, padding)
    return windows(x, rows, cols).mean(axis=3)


def avg_pool_backward(
    dy: Images, x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid"
) -> Images:
    """The pixels of a window share its gradient equally."""
    rows, cols = slides(x, window, stride or window, padding)
    count = rows.window * cols.window
    return windows_backward(jnp.repeat(dy[:, :, :, None] / count, count, axis=3), rows, cols)


def global_pool(x: Images) -> Features:
    """Take the mean of each channel over the whole image."""
    return widen(x).mean(axis=(1, 2))


def global_pool_backward(dy: Features, x: Images) -> Images:
    _, height, width, _ = x.shape
    return jnp.broadcast_to(dy[:, None, None] / (height * width), x.shape).astype(x.dtype)
