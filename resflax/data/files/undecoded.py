"""Images that are decoded afresh each time that they are read, so that no decoded copy is kept."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from resflax.data.files.crops import read_crop
from resflax.data.files.images import read_image
from resflax.data.files.stored import Files
from resflax.data.preparation import Preparation
from resflax.runtime.threads import CORES, ahead

SAMPLE = 200
"""So many of each split's files count by their content. The rest count by name."""


class Records(Protocol):
    def __getitem__(self, row: int) -> bytes: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Undecoded(Files):
    """Stands in for an NHWC array of bytes. Each image is the file at its path, or else its row of `records`."""

    root: str
    rule: Preparation
    records: Records | None = None
    is_grouped: bool = False
    """Whether the digests and groups stand for the images' content, which takes a pass over them all."""

    @classmethod
    def of(cls, root: str, paths: Sequence[str], rule: Preparation, records: Records | None = None) -> "Undecoded":
        """Name the images without reading any. Their digests stand for their paths."""
        hashes = b"".join(hashlib.blake2s(os.fsencode(path), digest_size=8).digest() for path in paths)
        digests, count = np.frombuffer(hashes, ">u8").astype(np.uint64), len(paths)
        each = np.arange(count), digests, np.array(paths, object), np.zeros(count, np.uint8), digests
        return cls(rule.shape, *each, root, rule, records)

    def __getitem__(self, which: int | slice | np.ndarray) -> np.ndarray:
        places = np.arange(len(self))[which] if isinstance(which, slice) else np.asarray(which)
        images = ahead(
            lambda index: read_image(self._name(index), self.rule, self._content(index)), places.ravel(), 4 * CORES
        )
        return np.array([*images], np.uint8).reshape(*places.shape, *self.image_shape)

    def crop(self, index: int, draws: np.ndarray, least_area: float) -> np.ndarray:
        """Return a random resized crop of one image, from the whole picture at its own resolution."""
        return read_crop(self._name(index), self._content(index), self.rule, draws, least_area)

    def sampled_content(self) -> bytes:
        """Decode an even sample of the images, which finds a set that is unreadable or has been replaced."""
        return hashlib.sha256(self[:: max(len(self) // SAMPLE, 1)].tobytes()).digest()

    def _name(self, index: Any) -> str:
        return f"{self.root}/{self.paths[index]}"

    def _content(self, index: Any) -> bytes | None:
        return None if self.records is None else self.records[int(self.rows[index])]


def is_unread(images: object) -> bool:
    """Return True for images whose digests stand only for their paths, and so say nothing of copies."""
    return isinstance(images, Undecoded) and not images.is_grouped
