"""Grouped convolution for XLA's CPU backend, whose own kernel for it is ten to a thousand times slower than these.

A depthwise convolution is a sum of shifted copies of the image, which becomes one vectorised loop. Other groups are
merged into plain convolutions whose filters are mostly zeros.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Filters, Images, widen
from resflax.ops.grouped import spaced
from resflax.ops.windows import Padding, Size, Slide, offsets, pair, slides

MERGED_CHANNELS = 64
"""Groups are merged up to this many channels. A narrower convolution would take as long."""
FEW_PIXELS = 100
"""Up to this size of image, multiplying all pairs of pixels is the quicker way to a depthwise filter's gradient."""


def grouped_conv(
    x: Images,
    w: Filters,
    *,
    plain: Callable[..., Images],
    dilation: Size = 1,
    stride: Size = 1,
    padding: Padding = "same",
) -> Images:
    w = spaced(w, dilation)
    if is_depthwise(x, w):
        return shifted_sum(x, w, *slides(x, w.shape[:2], stride, padding))
    merged, parts = in_merged_groups(x, w)
    return jnp.concatenate([plain(x, block_diagonal(w, merged), stride=stride, padding=padding) for x, w in parts], -1)


def grouped_conv_backward(
    dy: Images,
    x: Images,
    w: Filters,
    *,
    plain_backward: Callable[..., tuple[Images, Filters]],
    dilation: Size = 1,
    stride: Size = 1,
    padding: Padding = "same",
) -> tuple[Images, Filters]:
    w, (down, across) = spaced(w, dilation), pair(dilation)
    if not is_depthwise(x, w):
        merged, parts = in_merged_groups(x, w, dy)
        found = [plain_backward(dy, x, block_diagonal(w, merged), stride=stride, padding=padding) for x, w, dy in parts]
        dx = jnp.concatenate([dx for dx, _ in found], -1)
        dw = jnp.concatenate([diagonal_blocks(dw, merged) for _, dw in found], -1)
        return dx, dw[::down, ::across]
    rows, cols = slides(x, w.shape[:2], stride, padding)
    filter_gradient = filter_gradient_by_pairs if rows.length * cols.length <= FEW_PIXELS else filter_gradient_by_rows
    return depthwise_input_gradient(dy, w, rows, cols), filter_gradient(dy, x, rows, cols)[::down, ::across]


def is_depthwise(x: Images, w: Filters) -> bool:
    return w.shape[2:] == (1, x.shape[-1])


def in_merged_groups(x: Images, w: Filters, *others: Images) -> tuple[int, list[tuple[jax.Array, ...]]]:
    """Return how many groups make one plain convolution, and each such convolution's part of every array."""
    groups = x.shape[-1] // w.shape[2]
    merged = math.gcd(groups, 1 << (max(MERGED_CHANNELS // w.shape[2], 1).bit_length() - 1))
    return merged, [*zip(*(jnp.split(array, groups // merged, -1) for array in (x, w, *others)), strict=True)]


def block_diagonal(w: Filters, groups: int) -> Filters:
    """Give each filter zeros for the channels of the other groups."""
    own = jnp.eye(groups, dtype=bool).reshape(1, 1, groups, 1, groups, 1)
    blocks = jnp.where(own, w.reshape(*w.shape[:2], 1, w.shape[2], groups, -1), 0)
    return blocks.reshape(*w.shape[:2], -1, w.shape[3])


def diagonal_blocks(w: Filters, groups: int) -> Filters:
    """Undo `block_diagonal`: keep each filter's weights for the channels of its own group."""
    height, width, channels, features = w.shape
    blocks = w.reshape(height, width, groups, channels // groups, groups, features // groups)
    own = jnp.eye(groups, dtype=bool).reshape(1, 1, groups, 1, groups, 1)
    return jnp.where(own, blocks, 0).sum(axis=2).reshape(height, width, -1, features)


def padded(x: Images, rows: Slide, cols: Slide) -> Images:
    """Pad in float32. Without the barrier, XLA would pad and cast again for each shifted copy."""
    wide = widen(x)
    edges = (0, 0, 0), (*rows.padding, 0), (*cols.padding, 0), (0, 0, 0)
    return lax.optimization_barrier(lax.pad(wide, jnp.zeros((), wide.dtype), edges))


@functools.partial(jax.jit, static_argnums=(2, 3))  # So that layers of one shape are traced once.
def shifted_sum(x: Images, w: Filters, rows: Slide, cols: Slide) -> Images:
    def meets_image(axis: Slide, offset: int) -> bool:
        return offset < axis.before + axis.length and offset + axis.span > axis.before

    whole, w = padded(x, rows, cols), lax.optimization_barrier(widen(w))
    taps = [(r, s) for r, s in offsets(rows, cols) if meets_image(rows, r) and meets_image(cols, s)] or [(0, 0)]
    y = sum(whole[:, rows.tap(r), cols.tap(s)] * w[None, r, None, s] for r, s in taps)
    return lax.optimization_barrier(jnp.asarray(y, x.dtype))


def depthwise_input_gradient(dy: Images, w: Filters, rows: Slide, cols: Slide) -> Images:
    """Convolve `dy` with the turned filter, as the textbook does."""
    dy = lax.pad(dy, jnp.zeros((), dy.dtype), ((0, 0, 0), (0, 0, rows.stride - 1), (0, 0, cols.stride - 1), (0, 0, 0)))
    back = (Slide(a.span, a.window, 1, a.window - 1 - a.before, a.length + a.before - a.span) for a in (rows, cols))
    return shifted_sum(dy, jnp.flip(w, axis=(0, 1)), *back)


@functools.partial(jax.jit, static_argnums=(2, 3))
def filter_gradient_by_pairs(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """For each channel, multiply every pixel of `x` by every one of `dy` in one product, and pick out each weight's."""

    def met(axis: Slide) -> jax.Array:
        """Mark, for each weight, the pixel that it meets at each stop."""
        offset, pixel, stop = jnp.indices((axis.window, axis.length, axis.stops))
        return pixel == stop * axis.stride + offset - axis.before

    by_channel = (a.reshape(len(a), -1, a.shape[-1]).transpose(2, 0, 1) for a in (x, dy))
    pairs = jnp.einsum("cnp,cnq->cpq", *by_channel, preferred_element_type=widen(x).dtype)
    picks = met(rows)[:, None, :, None, :, None] & met(cols)[None, :, None, :, None, :]
    dw = picks.reshape(rows.window * cols.window, -1).astype(pairs.dtype) @ pairs.reshape(len(pairs), -1).T
    return dw.reshape(rows.window, cols.window, 1, -1).astype(x.dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def filter_gradient_by_rows(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """Add up each window times its `dy`, a row of the image at a time. XLA does not vectorise a sum of products."""
    whole, wide = padded(x, rows, cols), lax.optimization_barrier(widen(dy))

    def add_row(i: jax.Array, total: jax.Array) -> jax.Array:
        band, row = (
            lax.dynamic_slice_in_dim(whole, i * rows.stride, rows.window, 1),
            lax.dynamic_slice_in_dim(wide, i, 1, 1),
        )
        lefts = enumerate(range(0, cols.span, cols.stride))
        return sum((band[:, :, left : left + cols.window] * row[:, :, j : j + 1] for j, left in lefts), total)

    zeros = jnp.zeros((len(x), rows.window, cols.window, x.shape[-1]), wide.dtype)
    return lax.fori_loop(0, rows.stops, add_row, zeros).sum(axis=0)[:, :, None].astype(x.dtype)
