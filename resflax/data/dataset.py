"""A data set, and the ways to cut one down."""

import dataclasses
import functools
import hashlib
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resflax.data.files.stored import Stored
from resflax.errors import UserError

Shape = tuple[int, ...]
"""An image's height, width and channels."""


class Split(NamedTuple):
    images: Annotated[NDArray[np.uint8] | Stored, "N H W C"]
    labels: Annotated[NDArray[np.int32], "N"]

    def take(self, which: slice | np.ndarray) -> "Split":
        images = self.images.subset(which) if isinstance(self.images, Stored) else self.images[which]
        return Split(images, self.labels[which])

    @property
    def digests(self) -> np.ndarray | None:
        """For images from files: a number for each, which its copies share."""
        return self.images.digests if isinstance(self.images, Stored) else None


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    train: Split
    test: Split
    class_names: tuple[str, ...]
    validation: Split | None = None
    notes: tuple[str, ...] = ()
    """What the user should know of how the source was read."""
    path: str | None = None
    """The full path of the file or folder that it came from."""
    train_indices: np.ndarray | None = None
    """Each training image's index in the source's array, if a validation split has taken some from among them."""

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
            for array in (split.images if split.digests is None else split.digests, split.labels):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def select(data: Dataset, train_size: int | None, test_size: int | None, validation_size: int) -> Dataset:
    """Keep the first so many of each split, and then move `validation_size` images out of training."""
    train, test = first(data.train, train_size, "train"), first(data.test, test_size, "test")
    names, validation = data.class_names, data.validation
    require_classes(data.train, train, names, f"data.train_size={train_size}", "Raise it, or shuffle the source")
    if validation_size:
        if validation:
            raise UserError("data.validation_size is set, but the data has a validation folder already. Set it to 0.")
        held = held_for_validation(train, validation_size)
        train, validation = train.take(~held), train.take(held)
        indices = np.flatnonzero(~held).astype(np.int32)
        data = dataclasses.replace(data, train_indices=indices if train.digests is None else None)
        require_classes(data.train, train, names, f"data.validation_size={validation_size}", "Lower it")
    return dataclasses.replace(data, train=train, test=test, validation=validation)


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


def held_for_validation(split: Split, size: int) -> np.ndarray:
    """Mark `size` examples, with the classes in proportion. The choice is the same for every seed."""
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    shuffled = np.random.RandomState(0).permutation(len(split.labels))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    size = min(size, len(by_class))
    held = np.zeros(len(by_class), bool)
    held[by_class[(2 * np.arange(size) + 1) * len(by_class) // (2 * size)]] = True
    if split.digests is not None:  # Copies of an image stay together.
        held = np.isin(split.digests, split.digests[held])
    return held
