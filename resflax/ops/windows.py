"""The sliding window that convolution and pooling share."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Images, Windows, widen

Size = int | tuple[int, ...]
"""One number for both axes, or `(height, width)`."""
Padding = str | int | tuple[tuple[int, int], tuple[int, int]]
"""`"same"`, `"valid"`, a width for all four sides, or `((top, bottom), (left, right))`."""


class Slide(NamedTuple):
    """How a window moves along one axis of an image."""

    length: int
    window: int
    stride: int
    before: int
    after: int

    @property
    def padding(self) -> tuple[int, int]:
        return self.before, self.after

    @property
    def reached_padding(self) -> tuple[int, int]:
        """Return the padding less the pixels at the far edge that the window never reaches. It can be negative."""
        return self.before, self.span + self.window - 1 - self.before - self.length

    @property
    def stops(self) -> int:
        """Count the places where the window fits, which is the output's length."""
        return (self.before + self.length + self.after - self.window) // self.stride + 1

    @property
    def span(self) -> int:
        """Count the pixels from the first stop to the last, inclusive."""
        return (self.stops - 1) * self.stride + 1

    def tap(self, offset: int) -> slice:
        """Return the padded pixels that the window's element `offset` visits."""
        return slice(offset, offset + self.span, self.stride)

    def untap(self, offset: int) -> tuple[int, int, int]:
        """Return the `lax.pad` widths that put the pixels from `tap` back in their places, dropping any padding."""
        first = offset - self.before
        return first, self.length - first - self.span, self.stride - 1


def pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def slides(x: Images, window: Size, stride: Size, padding: Padding) -> tuple[Slide, Slide]:
    """Return the window's movement down the rows and along the columns.

    `"same"` follows TensorFlow: when the padding is odd, the extra pixel goes at the bottom and right.
    """
    lengths, window, stride = x.shape[1:3], pair(window), pair(stride)
    if isinstance(padding, str):
        pads = lax.padtype_to_pads(lengths, window, stride, padding.upper())
    else:
        pads = [pair(padding)] * 2 if isinstance(padding, int) else list(padding)
    rows, cols = (Slide(lengths[axis], window[axis], stride[axis], *map(int, pads[axis])) for axis in (0, 1))
    if rows.stops < 1 or cols.stops < 1:
        raise ValueError(f"a {rows.window}x{cols.window} window does not fit a {rows.length}x{cols.length} image")
    return rows, cols


def offsets(rows: Slide, cols: Slide) -> list[tuple[int, int]]:
    """Return the positions within a window, in reading order."""
    return list(itertools.product(range(rows.window), range(cols.window)))


def windows(x: Images, rows: Slide, cols: Slide, fill: float = 0.0) -> Windows:
    """Copy out the pixels under the window at each of its stops."""
    padded = jnp.pad(x, ((0, 0), rows.padding, cols.padding, (0, 0)), constant_values=fill)
    return jnp.stack([padded[:, rows.tap(r), cols.tap(s)] for r, s in offsets(rows, cols)], axis=3)


def windows_backward(dwindows: Windows, rows: Slide, cols: Slide) -> Images:
    """A pixel's gradient is the sum over all the copies that were made of it."""
    wide = widen(dwindows)
    zero = jnp.zeros((), wide.dtype)
    dx = jnp.zeros((len(wide), rows.length, cols.length, wide.shape[-1]), wide.dtype)
    for i, (r, s) in enumerate(offsets(rows, cols)):
        dx += lax.pad(wide[:, :, :, i], zero, ((0, 0, 0), rows.untap(r), cols.untap(s), (0, 0, 0)))
    return dx.astype(dwindows.dtype)
