"""Max pooling with no copy of the windows and no scatter."""

import functools

import jax.numpy as jnp

from resflax.ops import pool as textbook
from resflax.ops.arrays import Images, widen
from resflax.ops.windows import Padding, Size, offsets, slides


def max_pool(x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid") -> Images:
    """XLA's CPU backend vectorises a maximum of strided slices, and not a padded `reduce_window`."""
    rows, cols = slides(x, window, stride or window, padding)
    if rows.padding == cols.padding == (0, 0):
        return textbook.max_pool(x, window=window, stride=stride, padding=padding)
    padded = jnp.pad(x, ((0, 0), rows.padding, cols.padding, (0, 0)), constant_values=-jnp.inf)
    return functools.reduce(
        jnp.maximum, (widen(padded[:, rows.tap(r), cols.tap(s)]) for r, s in offsets(rows, cols))
    ).astype(x.dtype)


def max_pool_backward(
    dy: Images, x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid"
) -> Images:
    """Where windows tile the image, each pixel lies in one at most, so it need only ask whether it won that."""
    rows, cols = slides(x, window, stride or window, padding)
    if any(axis.stride != axis.window or axis.padding != (0, 0) for axis in (rows, cols)):
        return textbook.max_pool_backward(dy, x, window=window, stride=stride, padding=padding)
    best, winner = jnp.full_like(widen(dy), -jnp.inf), jnp.zeros(dy.shape, jnp.int32)
    for place, (r, s) in enumerate(offsets(rows, cols)):
        pixel = widen(x[:, rows.tap(r), cols.tap(s)])
        best, winner = jnp.maximum(best, pixel), jnp.where(pixel > best, place, winner)
    places = jnp.arange(rows.window * cols.window).reshape(1, 1, rows.window, 1, cols.window, 1)
    dx = jnp.where(winner[:, :, None, :, None] == places, widen(dy)[:, :, None, :, None], 0).astype(dy.dtype)
    dx = dx.reshape(len(x), rows.stops * rows.window, cols.stops * cols.window, -1)
    return jnp.pad(dx, ((0, 0), (0, rows.length - dx.shape[1]), (0, cols.length - dx.shape[2]), (0, 0)))
