"""A 3x3 convolution with a quarter of the multiplications, for a CPU in float32 (Lavin and Gray 2015).

Polynomials can be multiplied by evaluating them at a few points, multiplying the values and interpolating. Transposed,
that method convolves six pixels with three weights in six products, in place of twelve. Along both axes, a 4x4 tile of
outputs takes 36 in place of 144. The transforms are linear, so the filter gradient is made of the same ones.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Filters, Images
from resflax.ops.fast import conv as direct
from resflax.ops.windows import Padding, Size, Slide, slides

OUT, TILE = 4, 6
POINTS = (0, 0.625, -0.625, 1.5, -1.5)
"""The sixth is infinity. These round several times less than the usual 0, ±1 and ±2."""
FEWEST_CHANNELS, FEWEST_TILES = 64, 32
"""With fewer, the transforms cost more than they save."""
FEWEST_FOR_FILTER_GRADIENT = 16
"""The direct form of that is slower, so the method pays sooner."""


def evaluation(length: int) -> jax.Array:
    """Return the matrix that takes a polynomial's coefficients to its values at the six points."""
    return jnp.array([*([point**n for n in range(length)] for point in POINTS), [0.0] * (length - 1) + [1.0]])


def interpolation() -> list[list[float]]:
    """Return the coefficients of each point's Lagrange polynomial, which is one there and zero at the others."""

    def with_roots(roots: Sequence[float]) -> list[float]:
        coefficients = [1.0]
        for root in roots:
            coefficients = [a - root * b for a, b in zip([0, *coefficients], [*coefficients, 0], strict=True)]
        return coefficients

    others = {point: [other for other in POINTS if other != point] for point in POINTS}
    finite = [
        [c / math.prod(point - root for root in roots) for c in with_roots(roots)] for point, roots in others.items()
    ]
    return [*([*row, 0] for row in finite), with_roots(POINTS)]


def conv(x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same") -> Images:
    rows, cols = slides(x, w.shape[:2], stride, padding)
    if pays(x, w, rows, cols, FEWEST_CHANNELS):
        return winograd(x, w, rows, cols)
    return direct.conv(x, w, stride=stride, padding=padding)


def conv_backward(
    dy: Images, x: Images, w: Filters, *, stride: Size = 1, padding: Padding = "same"
) -> tuple[Images, Filters]:
    rows, cols = slides(x, w.shape[:2], stride, padding)
    if not pays(x, w, rows, cols, FEWEST_FOR_FILTER_GRADIENT):
        return direct.conv_backward(dy, x, w, onednn=False, stride=stride, padding=padding)
    return direct.input_gradient_by_phases(dy, w, rows, cols, conv), filter_gradient(dy, x, rows, cols)


def pays(x: Images, w: Filters, rows: Slide, cols: Slide, channels: int) -> bool:
    """Return True if the method fits and is quicker. In bfloat16, its sums would cancel most of their digits."""
    fits = all((axis.window, axis.stride) == (3, 1) and axis.stops >= OUT for axis in (rows, cols))
    is_large = min(w.shape[2:]) >= channels and len(x) * tiles(rows) * tiles(cols) >= FEWEST_TILES
    return fits and is_large and x.dtype.itemsize >= 4


def tiles(axis: Slide) -> int:
    return -(-axis.stops // OUT)


@functools.partial(jax.jit, static_argnums=(2, 3))  # So that layers of one shape are traced once.
def winograd(x: Images, w: Filters, rows: Slide, cols: Slide) -> Images:
    batch, down, across = len(x), tiles(rows), tiles(cols)
    filters = (both_axes(3, x) @ w.reshape(9, -1)).reshape(TILE**2, x.shape[-1], -1)
    products = transformed_tiles(x, rows, cols) @ filters
    y = (both_axes(OUT, x).T @ products.reshape(TILE**2, -1)).reshape(OUT, OUT, batch, down, across, -1)
    return y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, OUT * down, OUT * across, -1)[:, : rows.stops, : cols.stops]


@functools.partial(jax.jit, static_argnums=(2, 3))
def filter_gradient(dy: Images, x: Images, rows: Slide, cols: Slide) -> Filters:
    """Take `winograd`'s steps from the filters to the output in reverse, each one transposed."""
    (batch, _, _, filters), down, across = dy.shape, tiles(rows), tiles(cols)
    dy, x = lax.optimization_barrier((dy, x))  # Or the forward's tiles would be kept, at over twice the size of x.
    dy = jnp.pad(dy, ((0, 0), (0, OUT * down - rows.stops), (0, OUT * across - cols.stops), (0, 0)))
    dy = dy.reshape(batch, down, OUT, across, OUT, filters).transpose(2, 4, 0, 1, 3, 5)
    products = (both_axes(OUT, x) @ dy.reshape(OUT**2, -1)).reshape(TILE**2, -1, filters)
    dw = jnp.einsum("ptc,ptf->pcf", transformed_tiles(x, rows, cols), products)
    return (both_axes(3, x).T @ dw.reshape(TILE**2, -1)).reshape(3, 3, -1, filters)


def both_axes(length: int, like: jax.Array) -> jax.Array:
    """Return the matrix that applies `evaluation` to the rows and the columns of a flattened square."""
    return jnp.kron(evaluation(length), evaluation(length)).astype(like.dtype)


def transformed_tiles(x: Images, rows: Slide, cols: Slide) -> jax.Array:
    """Return the 36 mixtures of each tile's pixels, as an array of mixtures by tiles by channels."""
    margins = [(axis.before, OUT * tiles(axis) + 2 - axis.before - axis.length) for axis in (rows, cols)]
    down = mixed(jnp.pad(x, [(0, 0), *margins, (0, 0)]), axis=1, count=tiles(rows), new_axis=0)
    return mixed(down, axis=3, count=tiles(cols), new_axis=1).reshape(TILE**2, -1, x.shape[-1])


def mixed(x: jax.Array, axis: int, count: int, new_axis: int) -> jax.Array:
    """Put six mixtures of each tile's six pixels along `axis` on a `new_axis`. Tiles overlap by two."""
    x = lax.optimization_barrier(x)  # Or XLA would work out `x` again for each mixture.
    shape = [TILE if place == new_axis else 1 for place in range(x.ndim + 1)]
    terms = []
    for i, shares in enumerate(jnp.array(interpolation(), x.dtype).T):
        pixels = lax.slice_in_dim(x, i, i + OUT * (count - 1) + 1, OUT, axis)
        terms.append(shares.reshape(shape) * jnp.expand_dims(pixels, new_axis))
    return functools.reduce(jnp.add, terms)
