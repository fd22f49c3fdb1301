"""The same convolution seen another way: a dense layer applied to every patch of the image."""

from resflax.ops.arrays import Features, Filters, Images
from resflax.ops.dense import dense, dense_backward
from resflax.ops.windows import Padding, Size, Slide, slides, windows, windows_backward


def patches(x: Images, rows: Slide, cols: Slide) -> Features:
    """Return a matrix with a row of R*S*C pixels for each stop of the window in each image."""
    return windows(x, rows, cols).reshape(len(x) * rows.stops * cols.stops, -1)


def patch_conv(x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same") -> Images:
    """Multiply the matrix of patches by a matrix with one filter in each column."""
    rows, cols = slides(x, w.shape[:2], stride, padding)
    y = dense(patches(x, rows, cols), w.reshape(-1, w.shape[-1]))
    return y.reshape(len(x), rows.stops, cols.stops, -1)


def patch_conv_backward(
    dy: Images, x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same"
) -> tuple[Images, Filters]:
    """Apply the dense layer's backward, and send each patch's gradient back to where the patch came from."""
    rows, cols = slides(x, w.shape[:2], stride, padding)
    filters = w.shape[-1]
    dpatches, dw = dense_backward(dy.reshape(-1, filters), patches(x, rows, cols), w.reshape(-1, filters))
    dx = windows_backward(dpatches.reshape(*dy.shape[:3], -1, x.shape[-1]), rows, cols)
    return dx, dw.reshape(w.shape)
