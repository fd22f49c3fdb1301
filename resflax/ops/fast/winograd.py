"""A 3x3 convolution with a quarter of the multiplications, for scoring in float32 (Lavin and Gray 2015).

Polynomials can be multiplied by evaluating them at a few points, multiplying the values and interpolating. Transposed,
that method convolves six pixels with three weights in six products, in place of twelve. Along both axes, a 4x4 tile of
outputs takes 36 in place of 144.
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
    fits = all((axis.window, axis.stride) == (3, 1) and axis.stops >= OUT for axis in (rows, cols))
    if fits and min(w.shape[2:]) >= FEWEST_CHANNELS and len(x) * tiles(rows) * tiles(cols) >= FEWEST_TILES:
        return winograd(x, w, rows, cols)
    return direct.conv(x, w, stride=stride, padding=padding)


def tiles(axis: Slide) -> int:
    return -(-axis.stops // OUT)


@functools.partial(jax.jit, static_argnums=(2, 3))  # So that layers of one shape are traced once.
def winograd(x: Images, w: Filters, rows: Slide, cols: Slide) -> Images:
    (batch, _, _, channels), down, across = x.shape, tiles(rows), tiles(cols)
    margins = [(axis.before, OUT * tiles(axis) + 2 - axis.before - axis.length) for axis in (rows, cols)]
    x = jnp.pad(x, [(0, 0), *margins, (0, 0)])
    # Without the barrier, XLA would work out the first transform again for each use in the second.
    x = lax.optimization_barrier(jnp.stack(transformed(x, 1, down)))
    x = jnp.stack(transformed(x, 3, across), axis=1).reshape(TILE**2, -1, channels)
    to_points, from_points = (jnp.kron(m, m).astype(x.dtype) for m in (evaluation(3), evaluation(OUT).T))
    products = x @ (to_points @ w.reshape(9, -1)).reshape(TILE**2, channels, -1)
    y = (from_points @ products.reshape(TILE**2, -1)).reshape(OUT, OUT, batch, down, across, -1)
    return y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, OUT * down, OUT * across, -1)[:, : rows.stops, : cols.stops]


def transformed(x: jax.Array, axis: int, count: int) -> list[jax.Array]:
    """Six mixtures of each tile's six pixels along `axis`. Tiles overlap by two."""
    pixels = [lax.slice_in_dim(x, i, i + OUT * (count - 1) + 1, OUT, axis) for i in range(TILE)]
    terms = [[share * pixel for share, pixel in zip(row, pixels, strict=True) if share] for row in interpolation()]
    return [functools.reduce(jnp.add, row) for row in terms]
