"""A data set from a folder of images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from resflax.data.dataset import Dataset, Split, name_some, require_classes
from resflax.data.files.groups import grouped
from resflax.data.files.listing import Classes, Listing, list_folder
from resflax.data.files.masks import refuse_masks
from resflax.data.files.notes import notes_on_flattening, notes_on_listing, notes_on_preparation, notes_on_stacks
from resflax.data.files.store import decode_all
from resflax.data.files.stored import Stored
from resflax.data.files.survey import choose_preparation
from resflax.data.preparation import Preparation
from resflax.data.shapes import Wanted
from resflax.data.splitting import by_class, held_for_test
from resflax.errors import UserError


def load_folder(
    root: Path, wanted: Wanted, exclude: Sequence[str] = (), subjects: str | bool = True, near_copies: bool = True
) -> Dataset:
    """Load and split a folder. The last three arguments are the `data` settings of those names."""
    listing = list_folder(root, exclude)
    names = class_names(root, listing)
    if not wanted.saved:
        refuse_masks(root, listing)
    rule = wanted.saved or choose_preparation(root, listing.splits["train"], wanted)
    paths = [path for classes in listing.splits.values() for files in classes.values() for path in files]
    labels = {split: labels_of(classes, names) for split, classes in listing.splits.items()}
    whole = Split(decode_all(root, paths, rule), np.concatenate([*labels.values()]))
    notes = notes_on_listing(root, listing) + notes_on_preparation(rule) + notes_on_flattening(root, whole, names, rule)
    notes += notes_on_stacks(root, paths)
    inner_paths = [path.split("/", listing.class_depth)[-1] for path in paths]
    whole, group_notes = grouped(whole, inner_paths, subjects, near_copies)
    places = np.repeat([*labels], [len(part) for part in labels.values()])
    splits, notes = {split: whole.take(places == split) for split in labels}, notes + group_notes
    if "test" not in splits:
        splits["train"], splits["test"], held_notes = hold_out_test(root, splits["train"], names)
        notes += held_notes
    splits = {name: mixed(split) for name, split in splits.items()}
    return Dataset(splits["train"], splits["test"], names, splits.get("validation"), tuple(notes), preparation=rule)


def hold_out_test(root: Path, whole: Split, names: tuple[str, ...]) -> tuple[Split, Split, list[str]]:
    images, labels = whole
    assert isinstance(images, Stored)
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
        notes.append(f"No image of {name_some(untested)} is tested, because all of them are related.")
    return train, test, notes


def load_folder_for_evaluation(
    root: Path, rule: Preparation, exclude: Sequence[str] = ()
) -> tuple[Split, tuple[str, ...], list[str]]:
    """Load the test folder, or else the validation folder, or else every image, with class names and notes."""
    listing = list_folder(root, exclude)
    if rule.version > 1:
        refuse_masks(root, listing)
    split, classes = [*listing.splits.items()][-1]
    paths, names = [path for files in classes.values() for path in files], tuple(classes)
    found = Split(decode_all(root, paths, rule, split if len(listing.splits) > 1 else ""), labels_of(classes, names))
    return found, names, notes_on_listing(root, listing) + notes_on_flattening(root, found, names, rule)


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
