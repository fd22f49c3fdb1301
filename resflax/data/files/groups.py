"""Finds the images of a folder that must stay on one side of a split: copies, near copies, and those of one subject."""

import collections
import dataclasses
import hashlib
import os
import re

import numpy as np

from resflax.data.dataset import Split, list_some
from resflax.data.files.layout import Listing
from resflax.data.files.stored import Stored
from resflax.data.near_copies import LIMIT, connected, first_of, near_copies
from resflax.errors import UserError

FEWEST_SUBJECTS = 3
"""With fewer sub-folders in a class, holding one out would take half of it."""


def grouped(whole: Split, listing: Listing, subjects: str | bool, find_near: bool) -> tuple[Split, list[str]]:
    """Return `whole` with its images' `groups`, and notes on them."""
    images, labels = whole
    assert isinstance(images, Stored)
    copies, notes = find_copies(images, labels) if find_near else (first_of(images.digests), [])
    names, subject_notes = find_subjects(images.paths.tolist(), labels, listing, subjects)
    everyone, has_subject = np.arange(len(labels)), names != ""
    same_subject = np.where(has_subject, first_of(names), everyone)
    groups = connected(len(labels), (np.tile(everyone, 2), np.concatenate([copies, same_subject])))
    if largest_share(groups, labels) > 0.5 >= largest_share(same_subject, labels) and has_subject.all():
        groups = same_subject
        notes.append("Most subjects share a picture, such as a blank one, so only the subjects are kept apart.")

    # A group goes where one of its members would have gone alone, so a new member seldom moves it.
    keys = images.digests.copy()
    keys[has_subject] = [int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:8]) for name in names[has_subject]]
    order = np.lexsort((keys, keys.astype(np.uint32), ~has_subject))
    leaders = np.empty_like(order)
    leaders[order] = order[first_of(groups[order])]
    return Split(dataclasses.replace(images, groups=keys[leaders]), labels), notes + subject_notes


def largest_share(groups: np.ndarray, labels: np.ndarray) -> float:
    cells, counts = np.unique(np.stack([labels, groups]), axis=1, return_counts=True)
    return float((counts / np.bincount(labels)[cells[0]]).max())


def find_copies(images: Stored, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return for each image the index of one of its copies or near copies, the same for all of them."""
    # In order of digest, names cannot matter. But where the search is cut into runs, neighbours must share one.
    distinct = np.unique(images.digests, return_index=True)[1]
    distinct = np.sort(distinct) if len(distinct) > LIMIT else distinct
    leaders = np.empty(len(labels), np.int64)
    found = near_copies(images.subset(distinct).thumbnails(), labels[distinct])
    leaders[distinct] = distinct[found.groups]
    notes, joined = [], distinct[leaders[distinct] != distinct]
    if len(joined):
        count = len(np.unique(leaders[joined]))
        pairs = list_some([f"{images.paths[i]} is like {images.paths[leaders[i]]}" for i in joined], most=2)
        notes.append(f"{len(joined) + count:,} images look like near copies, in {count:,} groups: {pairs}.")
    if examples := [images.paths[np.argmax(labels == label)] for label in found.alike_classes]:
        notes.append(
            f"Nearly all the images in the class of {list_some(examples)} look alike, and so lie on both sides of any"
            " split. If they show one object or scene, the score says nothing about others."
        )
    if len(distinct) > LIMIT:
        notes.append(f"Near copies were looked for only within runs of {LIMIT:,} images, in order of path.")
    return leaders[first_of(images.digests)], notes


def find_subjects(
    whole_paths: list[str], labels: np.ndarray, listing: Listing, setting: str | bool
) -> tuple[np.ndarray, list[str]]:
    """Return each image's subject, or empty text if it has none."""
    # The folders above a table's images are parts of a download, and not subjects.
    paths = [path.split("/", listing.class_depth or -1)[-1] for path in whole_paths]
    where = "sub-folders (data.subjects=False ignores them)"
    if setting is True and listing.subjects:
        names, notes, where = [listing.subjects.get(path, "") for path in whole_paths], list[str](), "table"
    elif isinstance(setting, str):
        where = "file names"
        matches = [re.search(setting, path.rpartition("/")[2]) for path in paths]
        names, notes = [match[1 if match.re.groups else 0] or "" if match else "" for match in matches], []
        if not any(names):
            raise UserError(f"data.subjects is {setting}, which matches no file's name, such as {paths[0]}.")
        if others := [path for path, name in zip(paths, names, strict=True) if not name]:
            notes.append(f"data.subjects does not match these, so each stands alone: {list_some(others)}.")
    else:
        names, notes = by_folder(paths, labels) if setting else ([""] * len(paths), [])
    if found := sorted({*names} - {""}):
        notes.insert(0, f"The images are of {len(found):,} subjects, going by their {where}: {list_some(found, 3)}.")
    return np.array(names, object), notes


def by_folder(paths: list[str], labels: np.ndarray) -> tuple[list[str], list[str]]:
    """Take each class's first level of sub-folders that has enough names as its subjects."""
    places = [path.split("/")[:-1] for path in paths]
    levels: dict[int, dict[int, set[str]]] = collections.defaultdict(lambda: collections.defaultdict(set))
    for label, place in zip(labels.tolist(), places, strict=True):
        for depth, name in enumerate(place):
            levels[label][depth].add(name)
    depths = {
        label: min((depth for depth, names in level.items() if len(names) >= FEWEST_SUBJECTS), default=None)
        for label, level in levels.items()
    }
    known = {name for label, depth in depths.items() if depth is not None for name in levels[label][depth]}

    def subject(label: int, place: list[str]) -> str:
        depth = depths.get(label)
        # A rare class has few subjects, but where the other classes are laid out by subject, so is that one.
        if depth is None:
            return next((name for name in place if name in known), place[0] if known and place else "")
        return place[depth] if depth < len(place) else ""

    few = sorted({name for level in levels.values() for names in level.values() if len(names) > 1 for name in names})
    note = f"These sub-folders are too few to split by, so each can lie on both sides: {list_some(few)}."
    note += " If they are subjects, add a test folder. If they are the classes, put them on the outside."
    return [*map(subject, labels.tolist(), places)], [note] if few and not known else []
