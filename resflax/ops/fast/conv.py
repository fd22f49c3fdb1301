"""Convolution gradients rearranged for XLA's CPU backend.

That backend is quick at an undilated forward convolution and at a matrix product, and slow at everything else
that the textbook gradients ask for. Here both gradients are made of those two things.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from resflax.ops import conv as textbook
from resflax.ops.arrays import Filters, Images
from resflax.ops.patches import patch_conv, patches
from resflax.ops.windows import Padding, Size, Slide, slides

NARROW = 32
"""With fewer channels, oneDNN finds a filter gradient sooner from rows that are padded already."""


def conv(x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same") -> Images:
    """Given an image smaller than the filter, XLA would swap the two, and then run a hundred times slower."""
    is_small = x.shape[1] < w.shape[0] or x.shape[2] < w.shape[1]
    return (patch_conv if is_small else textbook.conv)(x, w, stride=stride, padding=padding)


def conv_batch_inside(x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same") -> Images:
    """Convolve in HWNC order, with the batch as a third axis of one image, along which the filter has length one.

    oneDNN works along the innermost axis of an image. The batch is long where a row may be short, and no part of it is
    padding, so all the work on padding is skipped. The filter gradient needs this order too.
    """
    if len(x) <= w.shape[0] * w.shape[1]:  # So short a batch gains nothing, and XLA might swap it with the filter.
        return conv(x, w, stride=stride, padding=padding)
    rows, cols = slides(x, w.shape[:2], stride, padding)
    y = lax.conv_general_dilated(
        x.transpose(1, 2, 0, 3)[None],
        w[:, :, None],
        window_strides=(rows.stride, cols.stride, 1),
        padding=(rows.padding, cols.padding, (0, 0)),
        dimension_numbers=("NHWDC", "HWDIO", "NHWDC"),
    )
    return y[0].transpose(2, 0, 1, 3)


def conv_backward(
    dy: Images, x: Images, w: Filters, *, onednn: bool, stride: Size = 1, padding: Padding = "same"
) -> tuple[Images, Filters]:
    """Pick each gradient's fastest form. Convolutions beat matrix products with `onednn`, and lose without it."""
    rows, cols = slides(x, w.shape[:2], stride, padding)
    if onednn and w.shape[:2] != (1, 1):
        filter_gradient = filter_gradient_by_wide_conv
    elif rows.stride == cols.stride == 1:
        filter_gradient = filter_gradient_by_shifts
    else:
        filter_gradient = filter_gradient_by_patches
    return input_gradient_by_phases(dy, w, rows, cols, conv_batch_inside if onednn else conv), filter_gradient(
        dy, x, rows, cols
    )


def input_gradient_by_phases(dy: Images, w: Filters, rows: Slide, cols: Slide, conv: Callable[..., Images]) -> Images:
    """Compute the input gradient without the zeros that a stride puts between the elements of `dy`.

    At stride t, the pixels whose position is p modulo t only ever meet the weights at p, p + t, p + 2t and so on.
    Each such phase is a small convolution of `dy`. They run as one, side by side in the channels, and are then
    interleaved.
    """
    channels, filters = w.shape[2:]
    w = jnp.pad(w, ((0, -rows.window % rows.stride), (0, -cols.window % cols.stride), (0, 0), (0, 0)))
    w = w.reshape(-1, rows.stride, w.shape[1] // cols.stride, cols.stride, channels, filters)
    w = jnp.flip(w, axis=(0, 2)).transpose(0, 2, 5, 1, 3, 4)
    # Without the barrier XLA folds the flip into the convolution, which then misses the fast kernel.
    w = lax.optimization_barrier(w.reshape(*w.shape[:3], -1))
    (row_padding, top), (col_padding, left) = phase_padding(rows, w.shape[0]), phase_padding(cols, w.shape[1])
    phases = conv(dy, w, padding=(row_padding, col_padding))
    batch, height, width, _ = phases.shape
    dx = phases.reshape(batch, height, width, rows.stride, cols.stride, channels).swapaxes(2, 3)
    dx = dx.reshape(batch, height * rows.stride, width * cols.stride, channels)
    return dx[:, top : top + rows.length, left : left + cols.length]


def phase_padding(slide: Slide, taps: int) -> tuple[tuple[int, int], int]:
    """Return the least padding of `dy` whose result covers the real pixels, and where in that result they start."""
    skipped = min(slide.before // slide.stride, taps - 1)
    needed = -(-(slide.before + slide.length) // slide.stride)
    return (taps - 1 - skipped, max(needed - slide.stops, 0)), slide.before - skipped * slide.stride


def filter_gradient_by_patches(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """Compute the filter gradient as one matrix product, copying `x` once for each element of the window."""
    dw = patches(x, rows, cols).T @ dy.reshape(-1, dy.shape[-1])
    return dw.reshape(rows.window, cols.window, x.shape[-1], -1)


def filter_gradient_by_shifts(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """Compute the filter gradient as one product of R copies of `x` shifted down and S of `dy` shifted across.

    Each pair of copies gives one element of the window, so a 3x3 filter takes six copies in place of nine.
    """
    padded = jnp.pad(x, ((0, 0), rows.padding, (0, 0), (0, 0)))
    down = jnp.concatenate([padded[:, rows.tap(r)] for r in range(rows.window)], axis=-1)
    zero, whole = jnp.zeros((), dy.dtype), (0, 0, 0)
    across = jnp.concatenate([lax.pad(dy, zero, (whole, whole, cols.untap(s), whole)) for s in range(cols.window)], -1)
    dw = down.reshape(-1, down.shape[-1]).T @ across.reshape(-1, across.shape[-1])
    return dw.reshape(rows.window, x.shape[-1], cols.window, -1).swapaxes(1, 2)


def filter_gradient_by_wide_conv(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """Compute the filter gradient as the textbook convolution, with the channels of `x` laid along its rows.

    oneDNN keeps its registers full by working along an output row, and the textbook's row is only S long. This
    one is S*C long, and the filter skips C places at a time to stay on one channel.
    """
    left, right = cols.reached_padding
    if x.shape[-1] < NARROW:
        x = lax.pad(x, jnp.zeros((), x.dtype), ((0, 0, 0), (0, 0, 0), (left, right, 0), (0, 0, 0)))
        left = right = 0
    batch, height, width, channels = x.shape
    wide = x.transpose(1, 2, 3, 0).reshape(1, height, width * channels, batch)
    dw = lax.conv_general_dilated(
        wide,
        dy.transpose(1, 2, 0, 3),
        window_strides=(1, 1),
        padding=(rows.reached_padding, (left * channels, right * channels)),
        rhs_dilation=(rows.stride, cols.stride * channels),
        dimension_numbers=textbook.LAYOUT,
    )
    return dw.reshape(rows.window, cols.window, channels, -1)
