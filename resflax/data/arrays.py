"""Data sets as four named arrays, in memory or in an `.npz` file."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from resflax.data.dataset import Dataset, Split, list_some, name_some
from resflax.data.labels import as_labels, number_classes
from resflax.data.pixels import as_images
from resflax.data.preparation import Preparation
from resflax.errors import UserError, first_line

KEYS = ("x_train", "y_train", "x_test", "y_test")
VALIDATION = ("val", "valid", "validation")
KINDS = dict.fromkeys(("x", "images", "image", "data"), "x") | dict.fromkeys(("y", "labels", "label", "targets"), "y")
SPLITS = {name: name for name in ("train", "test", *VALIDATION)}


def from_arrays(arrays: Any) -> Dataset:
    """Convert Keras's pair of pairs, or a mapping with the `KEYS` and perhaps `x_val`, `y_val` and `class_names`."""
    if not isinstance(arrays, Mapping):
        try:
            (x_train, y_train), (x_test, y_test) = arrays
        except (TypeError, ValueError) as error:
            raise UserError("`data` must be ((x_train, y_train), (x_test, y_test)), or a dict of those.") from error
        arrays = dict(zip(KEYS, (x_train, y_train, x_test, y_test), strict=True))
    arrays = renamed(arrays)
    require_keys(arrays, KEYS)
    splits = {name: read_split(arrays, name) for name in ("train", "test")}
    if third := next((name for name in VALIDATION if f"x_{name}" in arrays or f"y_{name}" in arrays), None):
        require_keys(arrays, (f"x_{third}", f"y_{third}"))
        splits[third] = read_split(arrays, third)
    train, numbered = splits.pop("train"), []
    names = read(arrays, "class_names") if "class_names" in arrays else None
    for name, (images, labels) in splits.items():
        if train.images.shape[1:] != images.shape[1:]:
            shapes = f"{train.images.shape[1:]} in x_train and {images.shape[1:]} in x_{name}"
            raise UserError(f"The images have shape {shapes}. Give them one shape.")
        y_train, labels, class_names = number_classes(train.labels, labels, names, f"y_{name}")
        numbered.append(Split(images, labels))
    if len(np.unique(y_train)) < 2:
        raise UserError(
            f"y_train has only {name_some([class_names[y_train[0]]])}. Training needs at least two classes."
        )
    unused = sorted(map(str, arrays.keys() - {*KEYS, "class_names", f"x_{third}", f"y_{third}"}))
    notes = (f"These arrays are not used: {list_some(unused)}.",) if unused else ()
    return Dataset(Split(train.images, y_train), numbered[0], class_names, numbered[1] if third else None, notes)


def renamed(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give arrays such as MedMNIST's `train_images` and `val_labels` our names. With no test set, validation is it."""
    keys = {}
    for key in arrays:
        words = str(key).lower().split("_")
        kinds, splits = ([table[word] for word in words if word in table] for table in (KINDS, SPLITS))
        ours = f"{kinds[0]}_{splits[0]}" if len(words) == 2 and kinds and splits else key
        keys[key if ours in arrays or ours in keys else ours] = key
    if not keys.keys() & {"x_test", "y_test"}:
        keys = {re.sub(f"^([xy])_({'|'.join(VALIDATION)})$", r"\1_test", str(ours)): key for ours, key in keys.items()}
    return (
        arrays
        if all(ours == key for ours, key in keys.items())
        else {ours: read(arrays, key) for ours, key in keys.items()}
    )


def require_keys(arrays: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in arrays]:
        raise UserError(f"The data has no {', '.join(missing)}. Its arrays are named {', '.join(map(str, arrays))}.")


def read_split(arrays: Mapping[str, Any], split: str, rule: Preparation | None = None) -> Split:
    x, y = f"x_{split}", f"y_{split}"
    images, labels = as_images(read(arrays, x), x, rule), as_labels(read(arrays, y), y)
    if len(images) != len(labels):
        raise UserError(f"{x} has {len(images):,} images but {y} has {len(labels):,} labels. Give each image one.")
    return Split(images, labels)


def read(arrays: Mapping[str, Any], key: str) -> np.ndarray:
    try:
        array = np.asarray(arrays[key])
        return np.array(array.tolist()) if array.dtype == object else array
    except MemoryError as error:
        raise UserError(f"Cannot read {key}, which is damaged or too large for memory: {first_line(error)}.") from error
    except ValueError as error:
        remedy = "Use a plain array of numbers or strings, with images of one size; pickles are never loaded."
        raise UserError(f"Cannot read {key}: {first_line(error).rstrip('.')}. {remedy}") from error


def read_npz(path: Path) -> Dataset:
    with open_npz(path) as arrays:
        return from_arrays(arrays)


def read_npz_for_evaluation(path: Path, rule: Preparation) -> tuple[Split, tuple[str, ...]]:
    """Read an `.npz` file's test split and its class names. The file need hold no other split."""
    with open_npz(path) as arrays:
        arrays = renamed(arrays)
        require_keys(arrays, KEYS[2:])
        images, labels = read_split(arrays, "test", rule)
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
