"""Tells a set's classes and splits from the names of the folders that its images lie in."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from resflax.data.dataset import list_some
from resflax.data.files.walking import Place, is_shown
from resflax.errors import UserError

SPLITS = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}
SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])({'|'.join(SPLITS.values())})(?![a-z])")
NO_CLASS = re.compile(r"(?i)test(ing)?([ _-]?images)?|unknown|unlabell?ed|images")
"""A test folder's only sub-folder, with one of these names, is there just so that loaders will read it."""

Classes = dict[str, list[str]]
"""Each class's files, as paths from the top folder."""


class Listing(NamedTuple):
    splits: dict[str, Classes]
    """Images that belong to no named split make up `train`."""
    notes: tuple[str, ...] = ()
    subjects: Mapping[str, str] = {}
    """Each image's subject, where a table gives it."""
    class_depth: int | None = 1
    """How many folders of each path name its split and its class. None if a table names them."""


def listing_of(rows: Iterable[tuple[str, str, str]]) -> Listing:
    """Gather rows of a split, a class and a path."""
    splits: dict[str, Classes] = collections.defaultdict(lambda: collections.defaultdict(list))
    for split, name, path in rows:
        splits[split][unicodedata.normalize("NFC", name)].append(path)  # macOS and Linux spell an accent differently.
    return Listing({name: dict(sorted(splits[name].items())) for name in SPLITS if name in splits})


def class_folder(place: Place) -> Place:
    """Two classes or splits may link to one folder, and each then has its images."""
    return place[:2] if place and split_named(place[0]) else place[:1]


def split_named(folder: str) -> str | None:
    names = (name for name, form in SPLITS.items() if re.fullmatch(rf"(?i)({form})([ _-]?(set|data|images))?", folder))
    return next(names, None)


def split_in(name: str) -> str | None:
    """Return the one split that a name such as `train-00001.parquet` mentions."""
    mentioned = {split_named(word[0]) for word in SPLIT_WORD.finditer(name)}
    return mentioned.pop() if len(mentioned) == 1 else None


def list_by_folders(root: Path, images: Sequence[str], others: Sequence[str]) -> Listing:
    """Sort `images` into splits and classes. `others` are the files that are not images."""
    tops = {tuple(path.split("/", 2)[:-1]) for path in images}
    folders, left_out, rows = split_folders(root, [*tops]), [*others], []
    unlabelled = unlabelled_folders(folders, tops)
    for path in images:
        place = path.split("/", 2)[:-1]
        split, inner = (folders.get(place[0]), place[1:]) if folders and place else ("train", place)
        if split and inner and place[0] not in unlabelled:
            rows.append((split, inner[0], path))
        elif not place or place[0] not in unlabelled:
            left_out.append(path)
    if not rows:
        problem = "has images, but no folders of them" if images else "has no images"
        raise UserError(
            f"{root} {problem}. Put each class's images in a folder named after it, or add a table of labels."
        )
    listing, trains = listing_of(rows), next((top for top, split in folders.items() if split == "train"), "")
    used = {place[-1 if trains else 0] for place in tops if place and (not trains or place[0] == trains)}
    inside = (root / trains).iterdir() if "train" in listing.splits else ()
    empty = [
        f"{path.relative_to(root)}/"
        for path in inside
        if path.is_dir() and is_shown(path.name) and path.name not in used
    ]
    found = {
        f"Left out of {root}, as not images or in no class folder": sorted(left_out),
        "Left out, because their images have no labels": [f"{top}/" for top in unlabelled],
        "These folders hold no images, and so are not classes": sorted(empty),
    }
    notes = tuple(f"{heading}: {list_some(items)}." for heading, items in found.items() if items)
    return listing._replace(notes=notes, class_depth=2 if folders else 1)


def unlabelled_folders(folders: Mapping[str, str], places: set[Place]) -> list[str]:
    """Return the test folder if it has no classes, as a competition's has not."""
    trained = {place[1] for place in places if len(place) > 1 and folders.get(place[0]) == "train"}
    inner = {top: {place[1] for place in places if place[:1] == (top,) and len(place) > 1} for top in folders}
    return [
        top
        for top, split in folders.items()
        if split == "test" and trained and not inner[top] & trained and all(map(NO_CLASS.fullmatch, inner[top]))
    ]


def split_folders(root: Path, places: list[Place]) -> dict[str, str]:
    """Return the split of each top folder, or nothing if those are classes. A class may be called `train`."""
    tops = sorted({place[0] for place in places if place})
    named = {top: split for top in tops if (split := split_named(top))}
    nested = {place[0] for place in places if len(place) > 1}
    if len(named) < min(len(tops), 2):
        only_nested = nested - {place[0] for place in places if len(place) == 1}
        if unclear := [top for top in tops if top in only_nested and (top in named or SPLIT_WORD.search(top))]:
            raise UserError(
                f"{root / unclear[0]} could be a class or a split. For splits, have only folders called train, val"
                " and test there. For a class, rename it or put some of its images directly in it."
            )
        return {}
    for top, split in named.items():
        if top not in nested and (split != "test" or not nested):
            raise UserError(f"{root / top} has no class folders. Sort its images into them, or add a table of labels.")
        if twins := [other for other in named if named[other] == split and other != top]:
            raise UserError(f"{root} has both {top} and {twins[0]}. Keep one {split} folder.")
    return named
