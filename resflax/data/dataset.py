"""A data set, and the ways to cut one down."""

import dataclasses
import functools
import hashlib
import json
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resflax.data.files.stored import BY_RULE, Files
from resflax.data.files.undecoded import Undecoded
from resflax.data.preparation import Preparation, Shape
from resflax.errors import UserError


class Split(NamedTuple):
    images: Annotated[NDArray[np.uint8] | Files, "N H W C"]
    labels: Annotated[NDArray[np.int32], "N"]

    def take(self, which: slice | np.ndarray) -> "Split":
        images = self.images.subset(which) if isinstance(self.images, Files) else self.images[which]
        return Split(images, self.labels[which])

    @property
    def digests(self) -> np.ndarray | None:
        """For images from files: a number for each, which its copies share."""
        return self.images.digests if isinstance(self.images, Files) else None

    def add_to(self, digest: "hashlib._Hash") -> "hashlib._Hash":
        """Add the images and labels, in order, to a hash."""
        for array in (self.images if self.digests is None else self.digests, self.labels):
            digest.update(np.ascontiguousarray(array).data)
        if isinstance(self.images, Undecoded):
            digest.update(self.images.sampled_content())
        return digest


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    train: Split
    test: Split
    """It is empty in a run that trains on every image."""
    class_names: tuple[str, ...]
    validation: Split | None = None
    notes: tuple[str, ...] = ()
    """What the user should know of how the source was read."""
    path: str | None = None
    """The full path of the file or folder that it came from."""
    train_indices: np.ndarray | None = None
    """Each training image's index in the source's array, if a validation split has taken some from among them."""
    preparation: Preparation | None = None
    """How its images were brought to their shape, once they have been."""

    @property
    def image_shape(self) -> Shape:
        return self.train.images.shape[1:]

    def splits(self) -> dict[str, Split]:
        every = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in every.items() if split is not None}

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of every pixel and label."""
        digest = hashlib.sha256()
        for name, split in self.splits().items():
            digest.update(f"{name}{split.images.shape}".encode())
            split.add_to(digest)
        if any(isinstance(x, Files) and (x.traits & BY_RULE).any() for x, _ in self.splits().values()):
            rule = self.preparation and [part for part in self.preparation if part is not None]
            digest.update(json.dumps(rule, sort_keys=True).encode())
        return digest.hexdigest()

    def is_related_to_training(self) -> np.ndarray:
        """Mark the test images that have a copy, a near copy or their subject among those that train or validate."""
        *others, test = (x.groups if isinstance(x, Files) else None for x, _ in self.splits().values())
        return np.zeros(len(self.test.labels), bool) if test is None else np.isin(test, np.concatenate(others))  # type: ignore[arg-type]


def select(data: Dataset, train_size: int | None, test_size: int | None) -> Dataset:
    """Keep the first so many of each split."""
    train, test = (
        first(data.train, train_size, "train"),
        first(data.test, test_size if len(data.test.labels) else None, "test"),
    )
    require_classes(
        data.train, train, data.class_names, f"data.train_size={train_size}", "Raise it, or shuffle the source"
    )
    return dataclasses.replace(data, train=train, test=test)


def first(split: Split, size: int | None, name: str) -> Split:
    if size is not None and size > len(split.labels):
        raise UserError(f"data.{name}_size is {size:,}; lower it to the {len(split.labels):,} images that there are.")
    return split.take(slice(size))


def require_classes(before: Split, train: Split, names: tuple[str, ...], cause: str, remedy: str) -> None:
    if lost := [names[label] for label in np.setdiff1d(before.labels, train.labels)]:
        raise UserError(f"{cause} leaves no training image of {name_some(lost)}. {remedy}.")


def name_some(classes: list[str]) -> str:
    return f"class {list_some([repr(name) for name in classes])}"


def list_some(items: list[str], most: int = 5) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
