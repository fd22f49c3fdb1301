"""Any other image-classification set that tensorflow-datasets can build."""

import contextlib
import importlib.util
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resflax.data.arrays import KEYS
from resflax.data.dataset import Dataset, Split
from resflax.data.download import downloading, users_tfds_dir
from resflax.data.files.undecoded import Undecoded
from resflax.data.near_copies import near_copy_groups
from resflax.data.pixels import as_bytes
from resflax.data.preparation import Preparation
from resflax.data.records import index_shards
from resflax.data.resizing import fit_array
from resflax.data.shapes import DEFAULT_SIZE, Wanted
from resflax.data.splitting import evenly_picked, held_for_validation
from resflax.errors import UserError, first_line
from resflax.runtime.cache import cache_dir
from resflax.runtime.memory import host_memory

TEST_SPLITS = ("test", "validation", "valid", "val")


class Decoding(NamedTuple):
    """How a set is decoded into the cache."""

    size: tuple[int, ...] | None
    fit: str
    version: int

    @classmethod
    def of(cls, wanted: Wanted) -> "Decoding":
        rule = wanted._replace(is_flexible=False).preparation((0, 0, 3))
        rule = rule._replace(fit="crop") if rule.resize else rule
        if rule.version == 1:  # Such a run decoded at the size that it was asked for, and resized afterwards.
            side = wanted.size or (wanted.trained_on or [None])[0]
            return cls((side, side) if isinstance(side, int) else None, rule.fit, 1)
        asked = wanted._replace(is_flexible=False, saved=None).preparation((0, 0, 3)).shape[:2]
        return cls(asked if any(asked) else None, rule.fit, rule.version)

    def suffix(self) -> str:
        if self.version == 1:
            return f"@{self.size[0]}" if self.size else ""
        return f"@{'x'.join(map(str, self.size or ['own']))}-{self.fit}"


@contextlib.contextmanager
def using_tfds(name: str) -> Iterator[None]:
    try:
        # TFDS prints its progress on standard output, which is for results.
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except ModuleNotFoundError as error:
        remedy = "resflax's `tensorflow` extra" if error.name == "tensorflow" else "it"
        raise UserError(
            f"tensorflow-datasets needs {error.name or error} to build {name}. Install {remedy}."
        ) from error


def fetch_tfds(name: str, manual_dir: Path, decoding: Decoding) -> dict[str, np.ndarray]:
    with using_tfds(name):
        return decode(prepare(name, manual_dir), decoding)


def stream_tfds(name: str, manual_dir: Path, wanted: Wanted) -> Dataset:
    """Open a set whose images stay in TFDS's own files until they are read."""
    with using_tfds(name):
        builder = prepare(name, manual_dir)
    (image_key, label_key), splits = features_of(builder), builder.info.splits
    height, width, channels = builder.info.features[image_key].shape
    rule = wanted.preparation((height or DEFAULT_SIZE, width or DEFAULT_SIZE, channels or 3))
    names = [split for split in ("train", *TEST_SPLITS) if split in splits]
    files = [str(path) for split in names for path in splits[split].filepaths]
    shards, labels = index_shards(files, image_key, label_key)
    paths = [f"{split}/{row}" for split in names for row in range(splits[split].num_examples)]
    whole, of_split = (
        Split(Undecoded.of(name, paths, rule, shards), labels),
        np.repeat(names, [splits[s].num_examples for s in names]),
    )
    labelled = {split: whole.take(of_split == split) for split in names if labels[of_split == split].min() >= 0}
    if "train" not in labelled or len(labelled) < 2:
        raise UserError(f"{name} lacks a labelled train or test split, so it cannot stream. Set data.cache=True.")
    train, test, *_ = labelled.values()
    return Dataset(train, test, tuple(builder.info.features[label_key].names), preparation=rule)


def prepare(name: str, manual_dir: Path) -> Any:
    """Return the data set's builder: as the user has prepared it, or else once it has downloaded and written it."""
    import tensorflow_datasets as tfds

    try:
        tfds.builder_cls(name.partition("/")[0].partition(":")[0])
    except tfds.core.DatasetNotFoundError as error:
        raise UserError(f"data.source: {name} is not a folder, an .npz file or a data set that TFDS knows.") from error
    if importlib.util.find_spec("tensorflow"):
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")  # Or it takes all the memory.
    try:
        builder = tfds.builder(name, data_dir=users_tfds_dir())
        if not builder.is_prepared():
            builder = tfds.builder(name, data_dir=cache_dir() / "tfds", file_format="array_record")
    except (ValueError, AssertionError) as error:
        raise UserError(f"data.source: {first_line(error)}") from error
    features_of(builder)
    if not builder.is_prepared():
        by_hand = builder.MANUAL_DOWNLOAD_INSTRUCTIONS
        if by_hand and not manual_dir.is_dir():
            raise UserError(f"Download {name} by hand into {manual_dir}. TFDS says: {' '.join(by_hand.split())}")
        tfds.display_progress_bar(enable=False)
        with downloading(name, builder.url_infos or {}, manual_dir):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=manual_dir))
    return builder


def features_of(builder: Any) -> tuple[str, str]:
    """Return the names of the image and the label in each record."""
    import tensorflow_datasets as tfds

    features = builder.info.features
    kinds = tfds.features.Image, tfds.features.ClassLabel
    candidates: list[Any] = [builder.info.supervised_keys or (), ("image", "label")]
    for keys in candidates:
        if len(keys) == 2 and all(
            isinstance(key, str) and key in features and isinstance(features[key], kind)
            for key, kind in zip(keys, kinds, strict=True)
        ):
            return keys[0], keys[1]
    raise UserError(f"data.source: {builder.name} does not pair each image with one class. Choose a set that does.")


def records_of(builder: Any, split: str) -> Iterable[dict[str, Any]]:
    """Read a split in order. TFDS's default format, in which the user may have prepared it, needs TensorFlow."""
    import tensorflow_datasets as tfds

    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        return builder.as_data_source(split)
    return tfds.as_numpy(builder.as_dataset(split, read_config=tfds.ReadConfig(interleave_cycle_length=1)))


def decode(builder: Any, decoding: Decoding) -> dict[str, np.ndarray]:
    image_key, label_key = features_of(builder)
    *sides, _ = builder.info.features[image_key].shape
    size = decoding.size or ((DEFAULT_SIZE,) * 2 if None in sides else None)
    splits = builder.info.splits
    needed = 2 * splits.total_num_examples * math.prod(size or sides) * 3
    if needed > host_memory():
        raise UserError(f"{builder.name} would need {needed / 2**30:,.0f} GiB of memory. Set data.cache=False.")

    def read(split: str) -> Split | None:
        """Read a split, or return None if its labels are withheld, as a competition's are."""
        images, labels = [], []
        for record in records_of(builder, split):
            if record[label_key] < 0:
                return None
            image = as_bytes(np.atleast_3d(record[image_key])[None], builder.name)[0]
            images.append(fit_array(image, Preparation((*size, image.shape[-1]), decoding.fit)) if size else image)
            labels.append(record[label_key])
        # A set of colour photographs may hold a few grey ones.
        return Split(np.stack(np.broadcast_arrays(*images)), np.array(labels))

    train = read("train") if "train" in splits else None
    if train is None:
        raise UserError(f"{builder.name} has no labelled `train` split, only {', '.join(splits)}. Choose another set.")
    test = next(filter(None, (read(split) for split in TEST_SPLITS if split in splits)), None)
    if test is None:
        print(f"{builder.name} has no labelled test split, so a fifth of its training images take that place.")
        (images, labels), count = train, len(train.labels) // 5
        if decoding.version == 1:
            held = evenly_picked(labels, count)
        else:
            groups = near_copy_groups(np.asarray(images), labels)
            held = held_for_validation(labels, count, groups)
        train, test = train.take(~held), train.take(held)
    names = np.array(builder.info.features[label_key].names)
    return dict(zip((*KEYS, "class_names"), map(np.asarray, (*train, *test, names)), strict=True))
