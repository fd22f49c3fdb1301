"""Images that stay on disk until they are indexed."""

import dataclasses
import math
import mmap
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """Stands in for an NHWC array of bytes. Each image has its row in `memory`, a digest and its file's path."""

    memory: mmap.mmap
    image_shape: tuple[int, ...]
    rows: np.ndarray
    digests: np.ndarray
    paths: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.image_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: int | slice | np.ndarray) -> np.ndarray:
        images = np.frombuffer(self.memory, np.uint8).reshape(-1, *self.image_shape).take(self.rows[which], axis=0)
        if hasattr(mmap, "MADV_DONTNEED"):  # Or every page that was ever read would count as this process's memory.
            self.memory.madvise(mmap.MADV_DONTNEED)
        return images

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self[:]

    def subset(self, which: slice | np.ndarray) -> "Stored":
        """Select some of the images without reading any."""
        return Stored(self.memory, self.image_shape, self.rows[which], self.digests[which], self.paths[which])
