"""A data set from a folder of images."""

import collections
import math
from pathlib import Path

import numpy as np

from resflax.data.dataset import Dataset, Shape, Split, name_some, require_classes
from resflax.data.files.images import size_of
from resflax.data.files.listing import Classes, Listing, list_folder
from resflax.data.files.notes import notes_on_listing
from resflax.data.files.store import decode_all
from resflax.data.shapes import DEFAULT_SIZE, Wanted
from resflax.errors import UserError

HELD_OUT, FEWEST_HELD, MOST_HELD = 0.2, 0.1, 0.3
LARGEST_KEPT = 128
"""Images that share a size up to this are not resized."""


def load_folder(root: Path, wanted: Wanted) -> Dataset:
    listing = list_folder(root)
    names = class_names(root, listing)
    paths = [path for classes in listing.splits.values() for files in classes.values() for path in files]
    own, is_uniform = typical_shape(root, paths)
    is_kept = is_uniform and max(own[:2]) <= LARGEST_KEPT
    shape = wanted.shape(own, otherwise=own if is_kept else (DEFAULT_SIZE, DEFAULT_SIZE, 3))
    images, splits, start = decode_all(root, paths, shape), {}, 0
    for split, classes in listing.splits.items():
        labels = labels_of(classes, names)
        splits[split] = Split(images.subset(slice(start, start := start + len(labels))), labels)
    notes = notes_on_listing(root, listing)
    if "test" not in splits:
        whole = splits["train"]
        held = held_out(whole)
        if not held.any():
            raise UserError(f"{root} has no test folder, and no class with two different images to hold one out of.")
        splits |= {"train": whole.take(~held), "test": whole.take(held)}
        require_classes(whole, splits["train"], names, "Holding out a test set", "Add images to it, or a test folder")
        notes.append(f"{root} has no test folder, so {held.sum():,} images, about a fifth of each class, are held out.")
    splits = {name: mixed(split) for name, split in splits.items()}
    return Dataset(splits["train"], splits["test"], names, splits.get("validation"), tuple(notes))


def load_folder_for_evaluation(root: Path, shape: Shape) -> tuple[Split, tuple[str, ...], list[str]]:
    """Load the test folder, or else the validation folder, or else every image, with class names and notes."""
    listing = list_folder(root)
    split, classes = [*listing.splits.items()][-1]
    paths, names = [path for files in classes.values() for path in files], tuple(classes)
    images = decode_all(root, paths, shape, part=split if len(listing.splits) > 1 else "")
    return Split(images, labels_of(classes, names)), names, notes_on_listing(root, listing)


def class_names(root: Path, listing: Listing) -> tuple[str, ...]:
    if "train" not in listing.splits:
        raise UserError(f"{root} has a {' and a '.join(listing.splits)} folder, but no train folder.")
    names = tuple(listing.splits["train"])
    if len(names) < 2:
        raise UserError(f"{root} has only {name_some([*names])} to train on. Training needs at least two classes.")
    for split, classes in listing.splits.items():
        if unknown := sorted(classes.keys() - {*names}):
            raise UserError(
                f"The {split} folder of {root} has {name_some(unknown)}, which the train folder lacks."
                " Classes match by name, so spell them alike."
            )
    return names


def labels_of(classes: Classes, names: tuple[str, ...]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(names)}
    return np.repeat([numbers[name] for name in classes], [len(files) for files in classes.values()]).astype(np.int32)


def typical_shape(root: Path, paths: list[str]) -> tuple[Shape, bool]:
    """Return the median size in an even sample of the files, and whether most of them have that size."""
    found = (size_of(str(root / path)) for path in paths[:: max(len(paths) // 50, 1)])
    sizes = sorted(filter(None, found), key=lambda size: (min(size), size)) or [(DEFAULT_SIZE, DEFAULT_SIZE)]
    width, height = middle = sizes[len(sizes) // 2]
    return (height, width, 3), 2 * collections.Counter(sizes)[middle] > len(sizes)


def held_out(split: Split) -> np.ndarray:
    """Mark the images to test on: those whose digests lie in the lowest fifth of the range.

    So an image's side depends on that image alone, and its copies go with it. Only where chance would give a small
    class too few test images, or too many, does the line move.
    """
    digests, held = split.digests, []
    assert digests is not None
    for members in by_class(split):
        distinct = np.unique(digests[members])
        most = min(max(math.floor(MOST_HELD * len(distinct)), 1), len(distinct) - 1)
        count = max(np.sum(distinct < np.uint64(HELD_OUT * 2**64)), math.ceil(FEWEST_HELD * len(distinct)))
        held.append(distinct[: min(count, most)])
    return np.isin(digests, np.concatenate(held))


def mixed(split: Split) -> Split:
    """Return an order that ignores file names, and whose every prefix holds the classes in proportion."""
    digests, places = split.digests, np.empty(len(split.labels))
    assert digests is not None
    for members in by_class(split):
        places[members[np.argsort(digests[members], kind="stable")]] = np.arange(len(members)) / len(members)
    return split.take(np.lexsort((digests, places)))


def by_class(split: Split) -> list[np.ndarray]:
    order = np.argsort(split.labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(split.labels[order])) + 1)
