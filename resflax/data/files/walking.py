"""Finds the images below a folder."""

import collections
import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from resflax.data.files.images import is_image
from resflax.errors import UserError
from resflax.runtime.cache import recall, remember

ENDINGS = frozenset(
    "apng avif bmp dib gif heic heif hif j2k jfif jp2 jpe jpeg jpg jxl mpo pbm pgm png pnm ppm tif tiff webp".split()
)
"""A file with one of these must be readable. A file with any other counts if its content is an image."""
SYSTEM = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "@eadir", "lost+found"}
SYSTEM |= {"$recycle.bin", "system volume information"}
MANY = 50_000
"""A listing of this many files is kept, and serves for as long as none of its folders changes."""

OnError = Callable[[UserError], None] | None
Place = tuple[str, ...]
"""The names of the folders that lead somewhere."""
Scope = Callable[[Place], Place]


def is_shown(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM


def walk(
    folder: str, on_error: OnError = None, scope: Scope = lambda place: (), folders: list[str] | None = None
) -> list[str]:
    """List the files below `folder` in order of name, following links and skipping hidden and system files.

    A folder that can be reached in several ways within one `scope` is listed once, by its own path if it has one.
    Each folder that is read is added to `folders`.
    """
    files, seen = [], set()
    waiting: collections.deque[tuple[Place, Place]] = collections.deque([((), ())])
    while waiting:
        place, above = waiting.popleft()
        real = os.path.realpath(path := os.path.join(folder, *place))  # noqa: PTH118
        if real in above or (scope(place), real) in seen:
            continue
        seen.add((scope(place), real))
        if folders is not None:
            folders.append(path)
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


def find_images(
    folder: str, on_error: OnError = None, scope: Scope = lambda place: (), folders: list[str] | None = None
) -> tuple[list[str], list[str]]:
    """Return the images below `folder`, and the other files."""
    images: list[str] = []
    others: list[str] = []
    for path in walk(folder, on_error, scope, folders):
        (images if path.rpartition(".")[2].lower() in ENDINGS or is_image(path) else others).append(path)
    return images, others


def inner_files(root: Path, scope: Scope) -> tuple[list[str], list[str]]:
    """Return the images below `root` and the other files, as paths from there."""
    key, folders = ["listing", str(root.resolve())], list[str]()
    if (kept := recall(key)) and changed_at(root, kept["folders"]) == kept["times"]:
        return kept["images"], kept["others"]
    prefix, started = len(os.path.join(root, "")), time.time_ns()  # noqa: PTH118
    found = find_images(str(root), scope=scope, folders=folders)
    images, others, folders = ([path[prefix:].replace(os.sep, "/") for path in paths] for paths in (*found, folders))
    # A folder that changed a moment ago could change again within one tick of its clock.
    if len(images) >= MANY and (times := changed_at(root, folders)) and max(times) < started - 2 * 10**9:
        remember(key, {"folders": folders, "times": times, "images": images, "others": others})
    return images, others


def changed_at(root: Path, folders: list[str]) -> list[int] | None:
    with contextlib.suppress(OSError):
        return [(root / folder).stat().st_ctime_ns for folder in folders]
    return None
