"""Finds the images in a folder, and tells its classes and splits from the names of the folders that they lie in."""

import collections
import fnmatch
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from resflax.data.files.images import is_image
from resflax.errors import UserError

ENDINGS = frozenset(
    "apng avif bmp dib gif heic heif hif j2k jfif jp2 jpe jpeg jpg jxl mpo pbm pgm png pnm ppm tif tiff webp".split()
)
"""A file with one of these must be readable. A file with any other counts if its content is an image."""
SYSTEM = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "@eadir", "lost+found"}
SYSTEM |= {"$recycle.bin", "system volume information"}
SPLITS = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}

OnError = Callable[[UserError], None] | None
Place = tuple[str, ...]
"""The names of the folders that lead somewhere."""
Scope = Callable[[Place], Place]
Classes = dict[str, list[str]]
"""Each class's files, as paths from the top folder."""


class Listing(NamedTuple):
    splits: dict[str, Classes]
    """Class folders that lie directly in the top folder make up `train`."""
    left_out: list[str]
    """What is neither hidden nor an image of some class."""
    empty: list[str]
    """Folders that would be classes if they held an image."""
    excluded: list[str]
    class_depth: int
    """How many folders of each path name its split and its class."""


def is_shown(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM


def walk(folder: str, on_error: OnError = None, scope: Scope = lambda place: ()) -> list[str]:
    """List the files below `folder` in order of name, following links and skipping hidden and system files.

    A folder that can be reached in several ways within one `scope` is listed once, by its own path if it has one.
    """
    files, seen = [], set()
    waiting: collections.deque[tuple[Place, Place]] = collections.deque([((), ())])
    while waiting:
        place, above = waiting.popleft()
        real = os.path.realpath(path := os.path.join(folder, *place))  # noqa: PTH118
        if real in above or (scope(place), real) in seen:
            continue
        seen.add((scope(place), real))
        for entry in shown_entries(path, on_error):
            inner = (*place, entry.name)
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft((inner, (*above, real)))
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112
                waiting.append((inner, (*above, real)))
            else:
                files.append((inner, entry.path))
    return [path for _, path in sorted(files)]


def shown_entries(folder: str, on_error: OnError) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = {entry.name: entry for entry in scan}
    except OSError as error:
        if on_error is None:
            raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
        on_error(UserError(f"{folder}: {error.strerror}"))
        return []
    is_our_report = "figures" in entries and entries.keys() & {"config.json", "study.json"}
    return [] if is_our_report else [entries[name] for name in sorted(entries) if is_shown(name)]


def find_images(folder: str, on_error: OnError = None, scope: Scope = lambda place: ()) -> tuple[list[str], list[str]]:
    """Return the images below `folder`, and the other files."""
    images: list[str] = []
    others: list[str] = []
    for path in walk(folder, on_error, scope):
        (images if path.rpartition(".")[2].lower() in ENDINGS or is_image(path) else others).append(path)
    return images, others


def class_folder(place: Place) -> Place:
    """Two classes or splits may link to one folder, and each then has its images."""
    return place[:2] if place and split_named(place[0]) else place[:1]


def split_named(folder: str) -> str | None:
    names = (name for name, form in SPLITS.items() if re.fullmatch(rf"(?i)({form})([ _-]?(set|data|images))?", folder))
    return next(names, None)


def list_folder(root: Path, exclude: Sequence[str] = ()) -> Listing:
    """Sort a folder's images into splits and classes, less those whose path from `root` matches one of `exclude`."""
    prefix = len(os.path.join(root, ""))  # noqa: PTH118
    found = find_images(str(root), scope=class_folder)
    images, left_out = ([path[prefix:].replace(os.sep, "/") for path in paths] for paths in found)
    patterns = [pattern.removeprefix(f"{root}/") for pattern in exclude]  # Messages give paths with the root in front.
    excluded = {*images} & {*patterns} | {path for pattern in patterns for path in fnmatch.filter(images, pattern)}
    images = [path for path in images if path not in excluded]
    places = [path.split("/")[:-1] for path in images]
    folders = split_folders(root, places)
    splits: dict[str, Classes] = collections.defaultdict(lambda: collections.defaultdict(list))
    for path, place in zip(images, places, strict=True):
        split, inner = (folders.get(place[0]), place[1:]) if folders and place else ("train", place)
        if split and inner:
            # macOS and Linux spell an accented letter differently.
            splits[split][unicodedata.normalize("NFC", inner[0])].append(path)
        else:
            left_out.append(path)
    trains = next((f"{top}/" for top, split in folders.items() if split == "train"), "")
    used = {path.removeprefix(trains).partition("/")[0] for files in splits.get("train", {}).values() for path in files}
    empty = [
        f"{trains}{path.name}/"
        for path in (root / trains).iterdir()
        if path.is_dir() and is_shown(path.name) and path.name not in used
    ]
    if not splits:
        problem = "has images, but no folders of them" if images else "has no images"
        raise UserError(f"{root} {problem}. Put each class's images in a folder named after it.")
    return Listing(
        {name: dict(sorted(splits[name].items())) for name in SPLITS if name in splits},
        sorted(left_out),
        sorted(empty) if "train" in splits else [],
        sorted(excluded),
        class_depth=2 if folders else 1,
    )


def split_folders(root: Path, places: list[list[str]]) -> dict[str, str]:
    """Return the split of each top folder, or nothing if those are classes. A class may be called `train`."""
    tops = sorted({place[0] for place in places if place})
    named = {top: split for top in tops if (split := split_named(top))}
    nested = {place[0] for place in places if len(place) > 1}
    if len(named) < min(len(tops), 2):
        only_nested = nested - {place[0] for place in places if len(place) == 1}
        split_word = re.compile(rf"(?i)(?<![a-z])({'|'.join(SPLITS.values())})(?![a-z])")
        if unclear := [top for top in tops if top in only_nested and (top in named or split_word.search(top))]:
            raise UserError(
                f"{root / unclear[0]} could be a class or a split. For splits, have only folders called train, val"
                " and test there. For a class, rename it or put some of its images directly in it."
            )
        return {}
    for top, split in named.items():
        if top not in nested:
            raise UserError(f"{root / top} has no class folders. Sort its images into them, or move it out of {root}.")
        if twins := [other for other in named if named[other] == split and other != top]:
            raise UserError(f"{root} has both {top} and {twins[0]}. Keep one {split} folder.")
    return named
