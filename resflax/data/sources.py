"""Turns a config's `data` section into a data set."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

from resflax.data.arrays import from_arrays, read_npz, read_npz_for_evaluation
from resflax.data.dataset import Dataset, Shape, Split, select
from resflax.data.files.folders import load_folder, load_folder_for_evaluation
from resflax.data.files.notes import notes_on_copies
from resflax.data.files.stored import Stored
from resflax.data.shapes import Wanted, fit_all
from resflax.data.standard import STANDARD, fetch_standard
from resflax.data.tfds import fetch_tfds
from resflax.errors import UserError
from resflax.runtime.cache import cache_dir

SAMPLE = Path(__file__).with_name("sample.npz")
TFDS_NAME = r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?"


def load_dataset(
    data: ConfigDict, arrays: Any = None, wanted: Wanted | None = None, seen_before: Sequence[int] = ()
) -> Dataset:
    """Load `data.source`, or `arrays` in its place, and cut it to the sizes that `data` asks for."""
    wanted = (wanted or Wanted())._replace(side=data.image_size)
    whole = load_source(data.source, data.manual_dir, wanted) if arrays is None else from_arrays(arrays)
    chosen = select(whole, data.train_size, data.test_size, data.validation_size)
    if isinstance(chosen.train.images, Stored):  # Files are decoded straight to their shape.
        return dataclasses.replace(chosen, notes=(*chosen.notes, *notes_on_copies(chosen, seen_before)))
    shape = wanted.shape(chosen.image_shape)
    fitted: dict[str, Any] = {name: Split(fit_all(np.asarray(x), shape), y) for name, (x, y) in chosen.splits().items()}
    return dataclasses.replace(chosen, **fitted)


def load_for_evaluation(source: str, shape: Shape) -> tuple[Split, tuple[str, ...], list[str]]:
    """Load the test images of `source`, their class names, and any notes. Arrays keep their own shape."""
    if path := local(source):
        return load_folder_for_evaluation(path, shape) if path.is_dir() else (*read_npz_for_evaluation(path), [])
    data = load_source(source, None, Wanted(trained_on=shape))
    return data.test, data.class_names, [*data.notes]


def shape_and_classes(data: ConfigDict, wanted: Wanted | None = None) -> tuple[Shape, int]:
    """Return the image shape and the class count, with no download where they are known."""
    if data.source in STANDARD:
        known = STANDARD[data.source]
        return (wanted or Wanted())._replace(side=data.image_size).shape(known.shape), known.classes
    dataset = load_dataset(data, wanted=wanted)
    return dataset.image_shape, len(dataset.class_names)


def local(source: str) -> Path | None:
    """Return the file or folder that `source` names, if any. Built-in names come first, so write `./mnist`."""
    path = Path(source).expanduser()
    return path if source != "sample" and source not in STANDARD and path.exists() else None


def load_source(source: str, manual_dir: str | None, wanted: Wanted) -> Dataset:
    if path := local(source):
        data = load_folder(path, wanted) if path.is_dir() else read_npz(path)
        return dataclasses.replace(data, path=str(path.resolve()))
    if source == "sample" or source in STANDARD:
        data = read_npz(SAMPLE) if source == "sample" else load_named(source, manual_dir, None)
        note = f"{source} is the built-in data set. For the folder of that name, write ./{source}"
        return dataclasses.replace(data, notes=(note,)) if Path(source).is_dir() else data
    if re.fullmatch(TFDS_NAME, source) and not source.endswith(".npz"):
        return load_named(source, manual_dir, wanted.side or (wanted.trained_on or [None])[0])
    raise UserError(f"{source} does not exist. Give a folder of images, an .npz file, or a TFDS name such as cifar10.")


def load_named(name: str, manual_dir: str | None, image_size: int | None) -> Dataset:
    """Read a published data set from the cache, downloading and decoding it the first time."""
    stem = re.sub(r"\W", "-", name)
    cached = cache_dir() / "datasets" / f"{stem}{f'@{image_size}' if image_size else ''}.npz"
    if not cached.exists():
        manual = Path(manual_dir).expanduser() if manual_dir else cache_dir() / "manual" / stem
        if manual_dir and not manual.is_dir():
            raise UserError(f"data.manual_dir: {manual_dir} is not a folder. Give the folder that holds the downloads.")
        fill_cache(
            cached, lambda: fetch_standard(name, manual) if name in STANDARD else fetch_tfds(name, manual, image_size)
        )
    try:
        return read_npz(cached)
    except UserError as error:
        raise UserError(f"The cached copy of {name} is unusable ({error.__cause__}). Delete {cached}.") from error


def fill_cache(path: Path, fetch: Callable[[], dict[str, np.ndarray]]) -> None:
    """Write a data set to the cache, where the file appears whole or not at all."""
    try:
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():  # Another job may have made it while this one waited.
                partial = path.with_suffix(".partial.npz")
                np.savez(partial, allow_pickle=False, **fetch())
                partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot fill the data cache: {error}. Free some space, or set RESFLAX_CACHE.") from error
