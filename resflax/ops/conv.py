"""Convolution, and its gradients as two more convolutions.

With stride t, on the padded input:

    y[n, i, j, k] = sum over r, s, c of  x[n, t*i + r, t*j + s, c] * w[r, s, c, k]

Each term joins one input, one weight and one output. So the gradient of an input sums `dy * w` over the terms
that hold it, and the gradient of a weight sums `dy * x`. docs/gradients.md works through both.
"""

import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Filters, Images
from resflax.ops.windows import Padding, Size, Slide, slides

LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same") -> Images:
    """Slide each of the K filters over the images."""
    rows, cols = slides(x, w.shape[:2], stride, padding)
    return lax.conv_general_dilated(
        x, w, (rows.stride, cols.stride), (rows.padding, cols.padding), dimension_numbers=LAYOUT
    )


def conv_backward(
    dy: Images, x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same"
) -> tuple[Images, Filters]:
    rows, cols = slides(x, w.shape[:2], stride, padding)
    return input_gradient(dy, w, rows, cols), filter_gradient(dy, x, rows, cols)


def input_gradient(dy: Images, w: Filters, rows: Slide, cols: Slide) -> Images:
    """dx[n, p, q, c] = sum over r, s, k of  dy[n, (p - r) / t, (q - s) / t, k] * w[r, s, c, k]

    Minus r: the filter is turned half a circle. Over t: zeros go between the elements of `dy`. The sum runs over
    k and not c: the filter's two channel axes change places.
    """
    turned = jnp.flip(w, axis=(0, 1)).swapaxes(2, 3)
    # Pad so that the result starts at the first real pixel and has as many as the input had.
    padding = [(a.window - 1 - a.before, a.length + a.before - a.span) for a in (rows, cols)]
    return lax.conv_general_dilated(
        dy, turned, (1, 1), padding, lhs_dilation=(rows.stride, cols.stride), dimension_numbers=LAYOUT
    )


def filter_gradient(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """dw[r, s, c, k] = sum over n, i, j of  x[n, t*i + r, t*j + s, c] * dy[n, i, j, k]

    This is the forward formula with `dy` as the filter, its elements t apart, and the batch as the channels.
    """
    padding = rows.reached_padding, cols.reached_padding
    return lax.conv_general_dilated(
        x, dy, (1, 1), padding, rhs_dilation=(rows.stride, cols.stride), dimension_numbers=("CHWN", "IHWO", "HWNC")
    )
