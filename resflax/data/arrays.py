"""Data sets as four named arrays, in memory or in an `.npz` file."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from resflax.data.dataset import Dataset, Split, name_some
from resflax.data.labels import as_labels, number_classes
from resflax.data.pixels import as_images
from resflax.errors import UserError, first_line

KEYS = ("x_train", "y_train", "x_test", "y_test")


def from_arrays(arrays: Any) -> Dataset:
    """Check and convert a mapping with the four `KEYS` and perhaps `class_names`, or Keras's pair of pairs."""
    if not isinstance(arrays, Mapping):
        try:
            (x_train, y_train), (x_test, y_test) = arrays
        except (TypeError, ValueError) as error:
            raise UserError("`data` must be ((x_train, y_train), (x_test, y_test)), or a dict of those.") from error
        arrays = dict(zip(KEYS, (x_train, y_train, x_test, y_test), strict=True))
    require_keys(arrays, KEYS)
    train, test = read_split(arrays, "train"), read_split(arrays, "test")
    if train.images.shape[1:] != test.images.shape[1:]:
        shapes = f"{train.images.shape[1:]} in x_train and {test.images.shape[1:]} in x_test"
        raise UserError(f"The images have shape {shapes}. Give them one shape.")
    names = read(arrays, "class_names") if "class_names" in arrays else None
    y_train, y_test, class_names = number_classes(train.labels, test.labels, names)
    if len(np.unique(y_train)) < 2:
        raise UserError(
            f"y_train has only {name_some([class_names[y_train[0]]])}. Training needs at least two classes."
        )
    return Dataset(Split(train.images, y_train), Split(test.images, y_test), class_names)


def require_keys(arrays: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in arrays]:
        raise UserError(f"The data has no {', '.join(missing)}. Its arrays are named {', '.join(map(str, arrays))}.")


def read_split(arrays: Mapping[str, Any], split: str) -> Split:
    x, y = f"x_{split}", f"y_{split}"
    images, labels = as_images(read(arrays, x), x), as_labels(read(arrays, y), y)
    if len(images) != len(labels):
        raise UserError(f"{x} has {len(images):,} images but {y} has {len(labels):,} labels. Give each image one.")
    return Split(images, labels)


def read(arrays: Mapping[str, Any], key: str) -> np.ndarray:
    try:
        array = np.asarray(arrays[key])
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError as error:
        remedy = "Use a plain array of numbers or strings, with images of one size; pickles are never loaded."
        raise UserError(f"Cannot read {key}: {first_line(error).rstrip('.')}. {remedy}") from error


def read_npz(path: Path) -> Dataset:
    with open_npz(path) as arrays:
        return from_arrays(arrays)


def read_npz_for_evaluation(path: Path) -> tuple[Split, tuple[str, ...]]:
    """Read an `.npz` file's test split and its class names. The file need hold no other split."""
    with open_npz(path) as arrays:
        require_keys(arrays, KEYS[2:])
        images, labels = read_split(arrays, "test")
        labels, _, names = number_classes(
            labels, labels, read(arrays, "class_names") if "class_names" in arrays else None
        )
        return Split(images, labels), names


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}. Save it again with numpy.savez.") from error
