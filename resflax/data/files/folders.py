"""A data set from a folder of images."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from resflax.data.dataset import Dataset, Split, name_some, require_classes
from resflax.data.files.groups import grouped
from resflax.data.files.layout import Classes, Listing
from resflax.data.files.listing import Reading, list_source
from resflax.data.files.masks import refuse_masks
from resflax.data.files.notes import notes_on_flattening, notes_on_listing, notes_on_preparation, notes_on_stacks
from resflax.data.files.store import decode_all
from resflax.data.files.stored import EACH, Files
from resflax.data.files.survey import choose_preparation
from resflax.data.files.undecoded import SAMPLE, Undecoded
from resflax.data.preparation import Preparation
from resflax.data.shapes import Wanted
from resflax.data.splitting import by_class, held_for_test
from resflax.errors import UserError

THUMBNAILS_ONLY = (1, 1)
"""The size to decode at when only the images' digests and thumbnails are wanted."""


def reading_of(data: ConfigDict) -> Reading:
    """Pick from a config's `data` section."""
    columns = {role: data[f"{role}_column"] for role in ("file", "label", "split", "subject")}
    return Reading(data["exclude"], data["tables"], columns)


def load_folder(source: Path, wanted: Wanted, data: ConfigDict) -> Dataset:
    """Load and split image files as a config's `data` section says. With no test set, its split is empty."""
    root, listing = list_source(source, reading_of(data))
    names = class_names(root, listing)
    if not wanted.saved:
        refuse_masks(root, listing)
    rule = wanted.saved or choose_preparation(root, listing.splits["train"], wanted)
    labels = {split: labels_of(classes, names) for split, classes in listing.splits.items()}
    tests_on_validation = data.test is True and not data.folds and [*labels] == ["train", "validation"]
    holds_out = bool(data.test) and not data.folds and "test" not in labels and not tests_on_validation
    must_group = data.cache or holds_out or data.folds or data.validation_size
    whole, notes = read_all(root, listing, np.concatenate([*labels.values()]), rule, data, must_group)
    places = np.repeat(np.arange(len(labels)), [len(part) for part in labels.values()])
    splits = {split: whole.take(places == number) for number, split in enumerate(labels)}
    if tests_on_validation:
        splits["test"] = splits.pop("validation")
        notes.append("With no test set, the run reports on the validation set, which then chooses nothing.")
    elif holds_out:
        splits["train"], splits["test"], held_notes = hold_out_test(source, splits["train"], names)
        notes += held_notes
    splits = {"test": whole.take(slice(0))} | {name: mixed(split) for name, split in splits.items()}
    notes = notes_on_listing(listing) + notes_on_preparation(rule) + notes
    return Dataset(splits["train"], splits["test"], names, splits.get("validation"), tuple(notes), preparation=rule)


def read_all(
    root: Path, listing: Listing, labels: np.ndarray, rule: Preparation, data: ConfigDict, must_group: bool
) -> tuple[Split, list[str]]:
    """Return every image of `listing`, and notes. Only a cache or a split of our own takes a pass over them all."""
    paths = [path for classes in listing.splits.values() for files in classes.values() for path in files]
    notes = notes_on_stacks(root, paths)
    if not must_group:
        notes.append(
            f"Only about {SAMPLE} images of each split are read before training. Copies, near copies and subjects that"
            " the splits share are not looked for, and an unreadable file stops the run when its turn comes."
        )
        return Split(Undecoded.of(str(root), paths, rule), labels), notes
    decoding = (
        rule if data.cache else rule._replace(shape=(*THUMBNAILS_ONLY, rule.shape[-1]), fit="stretch", resize=None)
    )
    whole = Split(decode_all(root, paths, decoding), labels)
    notes = notes_on_flattening(root, whole, tuple(listing.splits["train"]), rule) + notes
    whole, group_notes = grouped(whole, listing, data.subjects, data.near_copies)
    if not data.cache:
        each = {name: getattr(whole.images, name) for name in EACH}
        whole = Split(Undecoded(rule.shape, **each, root=str(root), rule=rule, is_grouped=True), labels)
    return whole, notes + group_notes


def hold_out_test(root: Path, whole: Split, names: tuple[str, ...]) -> tuple[Split, Split, list[str]]:
    images, labels = whole
    assert isinstance(images, Files)
    held = held_for_test(labels, images.digests, images.groups)
    if not held.any():
        raise UserError(
            f"{root} has no test folder, and no class with two different images to hold one out of."
            " Near copies count as one image, and so do all those of one subject."
        )
    train, test = whole.take(~held), whole.take(held)
    require_classes(whole, train, names, "Holding out a test set", "Add images to it, or a test folder")
    together = " Each group of related images stays on one side." if (images.groups != images.digests).any() else ""
    notes = [f"{root} has no test folder, so {held.sum():,} of its {len(held):,} images are held out.{together}"]
    if untested := [names[label] for label in np.setdiff1d(labels, test.labels)]:
        notes.append(
            f"No image of {name_some(untested)} is tested, because all of them are related or there is only one."
        )
    return train, test, notes


def load_folder_for_evaluation(
    source: Path, rule: Preparation, reading: Reading, known: Collection[str]
) -> tuple[Split, tuple[str, ...], list[str]]:
    """Load the test images, or else the validation images, or else all, for a model that knows the classes `known`."""
    root, listing = list_source(source, reading, known)
    if rule.version > 1:
        refuse_masks(root, listing)
    split, classes = [*listing.splits.items()][-1]
    paths, names = [path for files in classes.values() for path in files], tuple(classes)
    found = Split(decode_all(root, paths, rule, split if len(listing.splits) > 1 else ""), labels_of(classes, names))
    return found, names, notes_on_listing(listing) + notes_on_flattening(root, found, names, rule)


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


def mixed(split: Split) -> Split:
    """Return an order that ignores file names, and whose every prefix holds the classes in proportion."""
    digests, places = split.digests, np.empty(len(split.labels))
    assert digests is not None
    for members in by_class(split.labels):
        places[members[np.argsort(digests[members], kind="stable")]] = np.arange(len(members)) / len(members)
    return split.take(np.lexsort((digests, places)))
