"""Chooses the shape that a run's images are given, and brings arrays to it."""

import math
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from resflax.data.preparation import Preparation, Shape
from resflax.data.resizing import fit_array
from resflax.errors import UserError
from resflax.runtime.memory import host_memory
from resflax.runtime.threads import CORES, ahead

DEFAULT_SIZE = 64
"""The side given to images that come in many sizes."""
MAX_ZOOM, MIN_SIDE = 4, 64
NEARLY_SQUARE, MAX_ASPECT = 1.15, 4


class Wanted(NamedTuple):
    """What the config, and any weights that the run starts from, ask of the images."""

    size: int | tuple[int, int] | None = None
    fit: str | None = None
    range: tuple[float, float] | str | None = None
    trained_on: Shape | None = None
    is_flexible: bool = False
    """Whether those weights work at other sizes too. Enlarging tiny images all the way would then only cost time."""
    saved: Preparation | None = None
    """The rule of the run that this one resumes or continues, which leaves nothing to choose."""
    multiple: int = 1
    """The side of a ViT's patches. The size that is chosen divides into them, so that no pixel is left over."""

    def with_settings(self, data: ConfigDict) -> "Wanted":
        return self._replace(size=data.image_size, fit=data.fit, range=data.range)

    def preparation(self, own: Shape, otherwise: Shape | None = None) -> Preparation:
        """Return the shape and fit to train at, for images that come in the shape `own`."""
        channels = (self.trained_on or own)[-1]
        if self.size:
            shape = (*np.broadcast_to(self.size, 2).tolist(), channels)
        elif self.trained_on and self.is_flexible:
            side = min(math.isqrt(math.prod(self.trained_on[:2])), max(MAX_ZOOM * min(own[:2]), MIN_SIDE))
            sides = in_proportion(side, 1 if self.fit in ("crop", "imagenet") else own[1] / own[0])
            shape = (*(self.multiple * max(round(side / self.multiple), 1) for side in sides), channels)
        else:
            shape = self.trained_on or otherwise or own
        if self.fit == "imagenet" and not self.saved:
            resize = {"to": [side * 256 // 224 for side in shape[:2]], "mode": "center", "filter": "bilinear"}
            return Preparation(shape, "published", resize=resize)
        return self.saved or Preparation(shape, self.fit or Preparation._field_defaults["fit"])


def in_proportion(side: int, aspect: float) -> tuple[int, int]:
    """Return a height, and a width of `aspect` times that, with about the area of a square of `side`."""
    if 1 / NEARLY_SQUARE < aspect < NEARLY_SQUARE:
        return side, side
    stretch = math.sqrt(np.clip(aspect, 1 / MAX_ASPECT, MAX_ASPECT))
    return 8 * round(side / stretch / 8), 8 * round(side * stretch / 8)


def fit_all(images: np.ndarray, rule: Preparation) -> np.ndarray:
    if images.shape[1:] == (shape := rule.shape):
        return images
    if (needed := len(images) * math.prod(shape)) > host_memory() / 2:
        raise UserError(
            f"At {shape[0]}x{shape[1]}, {len(images):,} images would take {needed / 2**30:,.0f} GiB of memory."
            " Lower data.image_size or data.train_size, or save them as a folder of images, which can stream."
        )
    fitted = np.empty((len(images), *shape), np.uint8)

    def fill(start: int) -> None:
        for index in range(start, min(start + 64, len(images))):
            fitted[index] = fit_array(images[index], rule)

    list(ahead(fill, range(0, len(images), 64), CORES))
    return fitted
