"""A data set in memory, and the ways to cut one down."""

import dataclasses
import functools
import hashlib
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resflax.errors import UserError


class Split(NamedTuple):
    images: Annotated[NDArray[np.uint8], "N H W C"]
    labels: Annotated[NDArray[np.int32], "N"]

    def take(self, which: slice | np.ndarray) -> "Split":
        return Split(self.images[which], self.labels[which])


@dataclasses.dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    class_names: tuple[str, ...]
    validation: Split | None = None

    @property
    def image_shape(self) -> tuple[int, ...]:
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
            for array in split:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def select(data: Dataset, train_size: int | None, test_size: int | None, validation_size: int) -> Dataset:
    """Keep the first so many of each split, and then move `validation_size` images out of training."""
    train, test = first(data.train, train_size, "train"), first(data.test, test_size, "test")
    require_classes(data, train, f"data.train_size={train_size}", "Raise it, or shuffle the source")
    if not validation_size:
        return Dataset(train, test, data.class_names)
    train, validation = hold_out(train, validation_size)
    require_classes(data, train, f"data.validation_size={validation_size}", "Lower it")
    return Dataset(train, test, data.class_names, validation)


def first(split: Split, size: int | None, name: str) -> Split:
    if size is not None and size > len(split.labels):
        raise UserError(f"data.{name}_size is {size:,}; lower it to the {len(split.labels):,} images that there are.")
    return split.take(slice(size))


def require_classes(data: Dataset, train: Split, cause: str, remedy: str) -> None:
    if lost := [data.class_names[label] for label in np.setdiff1d(data.train.labels, train.labels)]:
        raise UserError(f"{cause} leaves no training image of {name_some(lost)}. {remedy}.")


def name_some(classes: list[str]) -> str:
    more = f" and {len(classes) - 5:,} more" if len(classes) > 5 else ""
    return f"class {', '.join(map(repr, classes[:5]))}{more}"


def hold_out(split: Split, size: int) -> tuple[Split, Split]:
    """Return the rest, and `size` examples with the classes in proportion. The choice is the same for every seed."""
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    shuffled = np.random.RandomState(0).permutation(len(split.labels))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    size = min(size, len(by_class))
    held = np.zeros(len(by_class), bool)
    held[by_class[(2 * np.arange(size) + 1) * len(by_class) // (2 * size)]] = True
    return split.take(~held), split.take(held)
