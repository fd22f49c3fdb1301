"""Turns a config's `data` section into a data set."""

import dataclasses
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

from resflax.data.arrays import from_arrays, read_npz, read_npz_for_evaluation
from resflax.data.dataset import Dataset, Split, name_some, require_classes, select
from resflax.data.files.folders import load_folder, load_folder_for_evaluation, reading_of
from resflax.data.files.listing import Reading, holds_files
from resflax.data.files.notes import notes_on_copies
from resflax.data.files.stored import Files
from resflax.data.files.undecoded import is_unread
from resflax.data.folds import with_fold, without_test
from resflax.data.near_copies import near_copy_groups
from resflax.data.preparation import Preparation, Shape
from resflax.data.shapes import Wanted, fit_all
from resflax.data.splitting import evenly_picked, held_for_validation
from resflax.data.standard import STANDARD, fetch_standard
from resflax.data.tfds import Decoding, fetch_tfds, stream_tfds
from resflax.errors import UserError
from resflax.runtime.cache import cache_dir

SAMPLE = Path(__file__).with_name("sample.npz")
TFDS_NAME = r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?"


def load_dataset(
    data: ConfigDict, arrays: Any = None, wanted: Wanted | None = None, seen_before: Sequence[int] = ()
) -> Dataset:
    """Load `data.source`, or `arrays` in its place, and cut it to the sizes that `data` asks for."""
    wanted = (wanted or Wanted()).with_settings(data)
    if arrays is None and (path := local(data.source)) and holds_files(path):
        chosen = with_splits(load_folder(path, wanted, data), data, is_published=False)
        notes = (*chosen.notes, *([] if is_unread(chosen.train.images) else notes_on_copies(chosen, seen_before)))
        return dataclasses.replace(chosen, notes=notes, path=str(path.resolve()))
    for_files = ["exclude", "range", *(f"{role}_column" for role in reading_of(data).columns)]
    if unread := [name for name in for_files if data[name]] + ["subjects"] * isinstance(data.subjects, str):
        raise UserError(f"data.{unread[0]} only applies to a folder of images. Leave it out.")
    is_published = arrays is None and not local(data.source)
    if not data.cache and is_published and is_tfds_name(data.source):
        whole = stream_tfds(data.source, manual_folder(data.source, data.manual_dir), wanted)
        return with_splits(whole, data, is_published)
    whole = load_arrays(data.source, data.manual_dir, wanted) if arrays is None else from_arrays(arrays)
    if wanted.saved and wanted.saved.version == 1:  # Such a run did not read `x_val`.
        whole = dataclasses.replace(whole, validation=None)
    chosen = with_splits(whole, data, is_published)
    rule = wanted.preparation(chosen.image_shape)
    fitted: dict[str, Any] = {name: Split(fit_all(np.asarray(x), rule), y) for name, (x, y) in chosen.splits().items()}
    return dataclasses.replace(chosen, preparation=rule, **fitted)


def with_splits(whole: Dataset, data: ConfigDict, is_published: bool) -> Dataset:
    """Choose the images to test on, cut the splits to size, and hold out any validation split."""
    if data.folds and data.fold is None:
        raise UserError("data.folds makes a study. Call resflax.run_study with this config, or set data.fold too.")
    if data.folds:
        whole = with_fold(whole, data.fold, data.folds, data.near_copies and not is_published)
    elif not data.test:
        whole = without_test(whole)
    return with_validation(select(whole, data.train_size, data.test_size), data, is_published)


def with_validation(whole: Dataset, data: ConfigDict, is_published: bool) -> Dataset:
    """Move about `data.validation_size` images out of training, with the related ones together.

    A published set is not searched for near copies, so that its validation split is as hard as its own test set.
    """
    if not (size := data.validation_size):
        return whole
    if whole.validation:
        raise UserError("data.validation_size is set, but the data has a validation split already. Set it to 0.")
    (images, labels), notes = whole.train, whole.notes
    if isinstance(images, Files) and (images.groups != images.digests).any():
        held = held_for_validation(labels, size, images.groups)
    elif isinstance(images, Files):
        held = np.isin(images.digests, images.digests[evenly_picked(labels, size)])
    elif data.near_copies and not is_published:
        groups = near_copy_groups(images, labels)
        held, related = held_for_validation(labels, size, groups), np.sum(np.bincount(groups)[groups] > 1)
        if related:
            notes += (f"{related:,} training images look like near copies. The validation split keeps them together.",)
    else:
        held = evenly_picked(labels, size)
    if not held.any():
        raise UserError("data.validation_size can hold nothing out: the training images of each class are all related.")
    train, validation = whole.train.take(~held), whole.train.take(held)
    require_classes(whole.train, train, whole.class_names, f"data.validation_size={size}", "Lower it")
    if missing := [whole.class_names[c] for c in np.setdiff1d(labels[evenly_picked(labels, size)], validation.labels)]:
        notes += (f"The validation split has no image of {name_some(missing)}, whose groups are too large for it.",)
    indices = None if isinstance(images, Files) else np.flatnonzero(~held).astype(np.int32)
    return dataclasses.replace(whole, train=train, validation=validation, train_indices=indices, notes=notes)


def load_for_evaluation(
    source: str, rule: Preparation, reading: Reading, known: Collection[str]
) -> tuple[Split, tuple[str, ...], list[str]]:
    """Load the test images of `source` as `rule` prepares them, with their class names and any notes."""
    path, notes = local(source), []
    if path and holds_files(path):
        return load_folder_for_evaluation(path, rule, reading, known)
    if path:
        test, names = read_npz_for_evaluation(path, rule)
    else:
        data = load_arrays(source, None, Wanted(trained_on=rule.shape, saved=rule))
        test, names, notes = data.test, data.class_names, [*data.notes]
    return Split(fit_all(np.asarray(test.images), rule), test.labels), names, notes


def shape_and_classes(data: ConfigDict, wanted: Wanted | None = None) -> tuple[Shape, int]:
    """Return the image shape and the class count, with no download where they are known."""
    if data.source in STANDARD:
        known = STANDARD[data.source]
        return (wanted or Wanted()).with_settings(data).preparation(known.shape).shape, known.classes
    if data.source == "imagenet2012" and data.image_size and not local(data.source):
        return (wanted or Wanted()).with_settings(data).preparation((0, 0, 3)).shape, 1000
    dataset = load_dataset(data, wanted=wanted)
    return dataset.image_shape, len(dataset.class_names)


def local(source: str) -> Path | None:
    """Return the file or folder that `source` names, if any. Built-in names come first, so write `./mnist`."""
    path = Path(source).expanduser()
    return path if source != "sample" and source not in STANDARD and path.exists() else None


def load_arrays(source: str, manual_dir: str | None, wanted: Wanted) -> Dataset:
    """Load an `.npz` file or a published set."""
    if path := local(source):
        return dataclasses.replace(read_npz(path), path=str(path.resolve()))
    if source == "sample" or source in STANDARD:
        data = read_npz(SAMPLE) if source == "sample" else load_named(source, manual_dir)
        note = f"{source} is the built-in data set. For the folder of that name, write ./{source}"
        return dataclasses.replace(data, notes=(note,)) if Path(source).is_dir() else data
    if is_tfds_name(source):
        return load_named(source, manual_dir, Decoding.of(wanted))
    raise UserError(
        f"{source} does not exist. Give a folder, an archive, a table, an .npz file or a TFDS name such as cifar10."
    )


def is_tfds_name(source: str) -> bool:
    """Return True for a name that only TFDS could know. No such name has a file's ending."""
    return (
        source != "sample"
        and source not in STANDARD
        and re.fullmatch(TFDS_NAME, source) is not None
        and not source.endswith(".npz")
        and not holds_files(Path(source))
    )


def manual_folder(name: str, manual_dir: str | None) -> Path:
    manual = Path(manual_dir).expanduser() if manual_dir else cache_dir() / "manual" / re.sub(r"\W", "-", name)
    if manual_dir and not manual.is_dir():
        raise UserError(f"data.manual_dir: {manual_dir} is not a folder. Give the folder that holds the downloads.")
    return manual


def load_named(name: str, manual_dir: str | None, decoding: Decoding | None = None) -> Dataset:
    """Read a published data set from the cache, downloading and decoding it the first time."""
    stem = re.sub(r"\W", "-", name)
    cached = cache_dir() / "datasets" / f"{stem}{decoding.suffix() if decoding else ''}.npz"
    if not cached.exists():
        manual = manual_folder(name, manual_dir)
        fill_cache(cached, lambda: fetch_tfds(name, manual, decoding) if decoding else fetch_standard(name, manual))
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
