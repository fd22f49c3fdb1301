"""The random box of a resized crop."""

import math
from typing import Any

TRIES = 10
BOX_DRAWS = (TRIES + 1, 2)
"""The shape of the uniform numbers that one box takes: an area and a shape for each try, and then a place."""
MAX_ASPECT = 4 / 3


def random_box(draws: Any, sides: Any, least_area: float) -> tuple[Any, Any]:
    """Return the top left corner and the size of a box within an image of `sides`, as torchvision draws one.

    Its area is uniform from `least_area` of the image to all of it, and its aspect is log-uniform from 3/4 to 4/3.
    The first try that fits is taken, or else the largest such box in the centre. The arrays may be JAX's or NumPy's.
    """
    xp = draws.__array_namespace__()
    area = sides[0] * sides[1] * (least_area + (1 - least_area) * draws[:TRIES, 0])
    aspect = xp.exp(math.log(MAX_ASPECT) * (2 * draws[:TRIES, 1] - 1))
    sizes = xp.sqrt(xp.stack([area / aspect, area * aspect], axis=1))
    fits = xp.all(sizes <= sides[None], axis=1)
    size = xp.where(xp.any(fits), sizes[xp.argmax(fits)], xp.minimum(sides, MAX_ASPECT * sides[::-1]))
    return (sides - size) * xp.where(xp.any(fits), draws[TRIES], 0.5), size
