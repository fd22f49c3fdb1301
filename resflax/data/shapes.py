"""Chooses the shape that a run's images are given, and brings arrays to it."""

import math
from typing import NamedTuple

import numpy as np
import psutil

from resflax.data.dataset import Shape
from resflax.data.resizing import fit_array
from resflax.errors import UserError
from resflax.runtime.threads import CORES, ahead

DEFAULT_SIZE = 64
"""The side given to images that come in many sizes."""
MAX_ZOOM, MIN_SIDE = 4, 64


class Wanted(NamedTuple):
    """What the config, and any weights that the run starts from, ask of the images."""

    side: int | None = None
    trained_on: Shape | None = None
    is_flexible: bool = False
    """Whether those weights work at other sizes too. Enlarging tiny images all the way would then only cost time."""

    def shape(self, own: Shape, otherwise: Shape | None = None) -> Shape:
        """Return the shape to train at, for images that come in the shape `own`."""
        if self.side:
            return self.side, self.side, (self.trained_on or own)[-1]
        if self.trained_on and self.is_flexible:
            side = min(self.trained_on[0], max(MAX_ZOOM * min(own[:2]), MIN_SIDE))
            return side, side, self.trained_on[-1]
        return self.trained_on or otherwise or own


def fit_all(images: np.ndarray, shape: Shape) -> np.ndarray:
    if images.shape[1:] == shape:
        return images
    if (needed := len(images) * math.prod(shape)) > psutil.virtual_memory().total / 2:
        raise UserError(
            f"At {shape[0]}x{shape[1]}, {len(images):,} images would take {needed / 2**30:,.0f} GiB of memory."
            " Lower data.image_size or data.train_size, or save them as a folder of images, which can stream."
        )
    fitted = np.empty((len(images), *shape), np.uint8)

    def fill(start: int) -> None:
        for index in range(start, min(start + 64, len(images))):
            fitted[index] = fit_array(images[index], shape)

    list(ahead(fill, range(0, len(images), 64), CORES))
    return fitted
