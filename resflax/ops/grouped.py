"""Grouped, depthwise and dilated convolution. Each is the plain one in disguise, so it needs no new derivation.

With G groups, the channels and the filters are each cut into G shares, and a share of the filters sees only its own
share of the channels: G plain convolutions, side by side. A depthwise convolution has a group for each channel.

A filter with dilation d reads every d-th pixel. It is a larger plain filter, with d - 1 zeros between its weights.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Filters, Images
from resflax.ops.conv import LAYOUT, conv_backward
from resflax.ops.windows import Padding, Size, pair, slides


def grouped_conv(x: Images, w: Filters, *, dilation: Size = 1, stride: Size = 1, padding: Padding = "same") -> Images:
    """The filters have C / G channels, which tells the number of groups."""
    rows, cols = slides(x, reach(w.shape[:2], dilation), stride, padding)
    return lax.conv_general_dilated(
        x,
        w,
        (rows.stride, cols.stride),
        (rows.padding, cols.padding),
        rhs_dilation=pair(dilation),
        feature_group_count=x.shape[-1] // w.shape[2],
        dimension_numbers=LAYOUT,
    )


def grouped_conv_backward(
    dy: Images, x: Images, w: Filters, *, dilation: Size = 1, stride: Size = 1, padding: Padding = "same"
) -> tuple[Images, Filters]:
    """Apply the plain backward to each group, and keep only the gradients of the real weights among the zeros."""
    groups, (down, across) = x.shape[-1] // w.shape[2], pair(dilation)
    w = spaced(w, dilation)
    each_group = jax.vmap(functools.partial(conv_backward, stride=stride, padding=padding), in_axes=3, out_axes=3)
    dx, dw = each_group(*(array.reshape(*array.shape[:3], groups, -1) for array in (dy, x, w)))
    return dx.reshape(x.shape), dw.reshape(w.shape)[::down, ::across]


def spaced(w: Filters, dilation: Size) -> Filters:
    """Return the plain filters that dilated ones amount to."""
    down, across = pair(dilation)
    return lax.pad(w, jnp.zeros((), w.dtype), ((0, 0, down - 1), (0, 0, across - 1), (0, 0, 0), (0, 0, 0)))


def reach(window: Size, dilation: Size) -> tuple[int, ...]:
    """Return the rows and columns that a dilated window spans."""
    return tuple((side - 1) * step + 1 for side, step in zip(pair(window), pair(dilation), strict=True))
