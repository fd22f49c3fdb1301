"""Images that stay on disk until they are indexed."""

import dataclasses
import math
import mmap
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from resflax.data.near_copies import SIDE

BY_RULE, BLANK, FLATTENED = 1, 2, 4
"""An image's traits: its pixels depend on the set's `Preparation`, which may have erased its noise or its detail."""
EACH = ("rows", "digests", "paths", "traits", "groups")


@dataclasses.dataclass(frozen=True, eq=False)
class Files:
    """Stands in for an NHWC array of bytes whose images came from files."""

    image_shape: tuple[int, ...]
    rows: np.ndarray
    digests: np.ndarray
    paths: np.ndarray
    traits: np.ndarray
    groups: np.ndarray
    """A 64-bit number that each image shares with those that it is related to."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.image_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: int | slice | np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self[:]

    def subset(self, which: slice | np.ndarray) -> Self:
        """Select some of the images without reading any."""
        return dataclasses.replace(self, **{name: getattr(self, name)[which] for name in EACH})

    def followed_by(self, others: Sequence[Self]) -> Self:
        """Join subsets of one set."""
        joined: Any = {name: np.concatenate([getattr(part, name) for part in (self, *others)]) for name in EACH}
        return dataclasses.replace(self, **joined)


@dataclasses.dataclass(frozen=True, eq=False)
class Stored(Files):
    """Decoded images. Each has a row in `memory`: its pixels, and then its thumbnail."""

    memory: mmap.mmap

    def __getitem__(self, which: int | slice | np.ndarray) -> np.ndarray:
        pixels = self._read(self.rows[which], slice(-(SIDE**2)))
        return pixels.reshape(*pixels.shape[:-1], *self.image_shape)

    def thumbnails(self) -> np.ndarray:
        parts = np.array_split(self.rows, len(self) // 1000 + 1)
        return np.concatenate([self._read(rows, slice(-(SIDE**2), None)) for rows in parts]).reshape(-1, SIDE, SIDE)

    def _read(self, rows: np.ndarray, columns: slice) -> np.ndarray:
        table = np.frombuffer(self.memory, np.uint8).reshape(-1, math.prod(self.image_shape) + SIDE**2)
        found = table[np.asarray(rows), columns]
        if hasattr(mmap, "MADV_DONTNEED"):  # Or every page that was ever read would count as this process's memory.
            self.memory.madvise(mmap.MADV_DONTNEED)
        return found
