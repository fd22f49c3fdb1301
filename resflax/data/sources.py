"""Turns a config's `data` section into a data set."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

from resflax.cache import cache_dir
from resflax.data.arrays import from_arrays, read_npz
from resflax.data.dataset import Dataset, Split, select
from resflax.data.pixels import resize
from resflax.data.standard import STANDARD, fetch_standard
from resflax.data.tfds import fetch_tfds
from resflax.errors import UserError

SAMPLE = Path(__file__).with_name("sample.npz")
TFDS_NAME = r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?"


def load_dataset(data: ConfigDict, arrays: Any = None) -> Dataset:
    """Load `data.source`, or `arrays` in its place, and cut it to the sizes that `data` asks for."""
    whole = load_source(data) if arrays is None else from_arrays(arrays)
    chosen = select(whole, data.train_size, data.test_size, data.validation_size)
    if data.image_size is None or chosen.image_shape[:2] == (data.image_size, data.image_size):
        return chosen
    resized = {
        name: Split(np.stack([resize(image, data.image_size) for image in split.images]), split.labels)
        for name, split in chosen.splits().items()
    }
    return Dataset(class_names=chosen.class_names, **resized)


def shape_and_classes(data: ConfigDict) -> tuple[tuple[int, ...], int]:
    """The image shape and the class count, with no download where they are known."""
    if data.source in STANDARD and data.image_size is None:
        return STANDARD[data.source].shape, STANDARD[data.source].classes
    dataset = load_dataset(data)
    return dataset.image_shape, len(dataset.class_names)


def load_source(data: ConfigDict) -> Dataset:
    source, path = data.source, Path(data.source).expanduser()
    if source == "sample":
        return read_npz(SAMPLE)
    if source not in STANDARD and path.is_file():
        return read_npz(path)
    if source in STANDARD or (re.fullmatch(TFDS_NAME, source) and path.suffix != ".npz"):
        return load_named(source, data.manual_dir, None if source in STANDARD else data.image_size)
    problem = "is a folder" if path.is_dir() else "does not exist"
    raise UserError(f"data.source: {source} {problem}. Give an .npz file, `sample`, or a TFDS name such as cifar10.")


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
    """The file appears whole or not at all."""
    try:
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():  # Another job may have made it while this one waited.
                partial = path.with_suffix(".partial.npz")
                np.savez(partial, allow_pickle=False, **fetch())
                partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot fill the data cache: {error}. Free some space, or set RESFLAX_CACHE.") from error
