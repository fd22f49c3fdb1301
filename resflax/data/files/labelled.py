"""Sorts a folder's images into splits and classes by its tables of labels, in place of by their folders."""

import collections
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from resflax.data.dataset import list_some
from resflax.data.files.layout import SPLITS, Listing, listing_of, split_in, split_named
from resflax.data.files.tables import ENDINGS, Table, labels_in, read_table, says
from resflax.data.files.walking import ENDINGS as IMAGE_ENDINGS
from resflax.errors import UserError

NOT_LABELS = re.compile(r"(?i)submission")
"""A competition's sample answer has made-up labels."""
OUR_OWN = (["path", "label", "confidence"], ["path", "label", "split", "digest", "group"])
"""The headings of what `predict` prints, and of a run's own list."""


class Row(NamedTuple):
    label: str
    split: str
    subject: str


class Images:
    """Finds the image that a cell names, with or without its folders and its ending, which may be in either case."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._by_stem = collections.defaultdict(list)
        for path in paths:
            self._by_stem[without_ending(parts_of(path)[-1])].append(path)

    def matches(self, cell: str, folder: str = "", split: str | None = None) -> list[str]:
        """Return the images that `cell` may mean, in a table that lies in `folder` or is about one `split`."""
        *folders, name = parts_of(cell)
        found = []
        for path in self._by_stem.get(without_ending(name), ()):
            *own_folders, own_name = parts_of(path)
            agrees = all(a == b for a, b in zip(folders[::-1], own_folders[::-1], strict=False))
            if (
                agrees
                and path.startswith(folder)
                and name.lower() in (own_name.lower(), without_ending(own_name).lower())
            ):
                found.append(path)
        exact = [path for path in found if parts_of(path) == parts_of(folder + cell)]
        return exact or [path for path in found if split and split_of_path(path) == split] or found


def parts_of(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", path)) if part != "."]


def without_ending(name: str) -> str:
    stem, _, ending = name.rpartition(".")
    return stem if stem and ending.lower() in IMAGE_ENDINGS else name


def split_of_path(path: str) -> str | None:
    return next(filter(None, map(split_named, path.split("/")[:-1])), None)


def tables_among(files: Sequence[str]) -> list[str]:
    """Return the tables that may hold labels: those at the top, and those directly in a split's folder."""
    places = ((path, path.split("/")) for path in files if path.lower().endswith(ENDINGS))
    near = (path for path, parts in places if len(parts) == 1 or (len(parts) == 2 and split_named(parts[0])))
    return [path for path in near if not NOT_LABELS.search(path)]


def list_by_tables(
    root: Path, tables: Sequence[str], paths: Sequence[str], chosen: Mapping[str, str | None]
) -> Listing | None:
    """Return the images at `paths` as `tables` label them, or None if none of those labels any."""
    images, rows, missing, used = Images(paths), dict[str, Row](), list[str](), []
    headings: list[list[str]] = []
    for name in sorted(tables, key=lambda name: split_in(name) == "test"):
        labelled = rows_of(root, name, images, chosen, headings)
        used += [name] * bool(labelled)
        for cell, path, row in labelled:
            if path is None:
                missing.append(cell)
            elif (earlier := rows.setdefault(path, row))[:2] != row[:2]:
                both = f"labels {earlier.label} and {row.label}"
                both = both if earlier.label != row.label else f"splits {earlier.split} and {row.split}"
                raise UserError(f"{root / name}: {path} has the two {both}. Give each image one.")
    if not rows:
        return None
    notes = [f"The labels come from {list_some(used)}."]
    notes += [f"{len(missing):,} rows name no file that is there: {list_some(missing)}."] * bool(missing)
    if unlisted := [path for path in paths if path not in rows]:
        notes.append(f"{len(unlisted):,} images have no row with a label, and are left out: {list_some(unlisted)}.")
    subjects = {path: row.subject for path, row in rows.items() if row.subject}
    return listing_of((row.split, row.label, path) for path, row in sorted(rows.items()))._replace(
        notes=tuple(notes), subjects=subjects, class_depth=None
    )


def rows_of(
    root: Path, name: str, images: Images, chosen: Mapping[str, str | None], earlier: list[list[str]]
) -> list[tuple[str, str | None, Row]]:
    """Return each labelled row of a table, with its file as written and as found. Its headings join the `earlier`."""
    folder, _, own_name = name.rpartition("/")
    folder, split = folder and f"{folder}/", split_named(folder) or split_in(own_name)
    table = read_table(root / name, lambda cell: bool(images.matches(cell, folder)))
    files = file_column(table, images, folder, chosen)
    if files is None or [*table.columns] in OUR_OWN:
        return []
    splits, subjects = (table.named(role, chosen) for role in ("split", "subject"))
    # A competition's test table has the training table's other columns, and no labels.
    is_optional = split == "test" and bool(earlier) and [*table.columns] not in earlier
    labels = labels_in(table, {files, splits, subjects}, chosen, is_optional)
    earlier.append([*table.columns])
    found = []
    for index, (cell, label) in enumerate(zip(table.columns[files], labels or (), strict=False)):
        stated = stated_split(table, table.columns[splits][index]) if splits else split
        matches = images.matches(cell, folder, stated)
        if len(matches) > 1:
            raise UserError(f"{table.path}: {cell} could be {' or '.join(matches[:2])}. Give its folder and ending.")
        if label:
            path, subject = next(iter(matches), None), table.columns[subjects][index] if subjects else ""
            found.append((cell, path, Row(label, stated or split_of_path(path or "") or "train", subject)))
    return found


def file_column(table: Table, images: Images, folder: str, chosen: Mapping[str, str | None]) -> str | None:
    """Return the column that names the most images, or None if no column is about these images."""
    if chosen.get("file"):
        return table.named("file", chosen)
    sample = {heading: {*cells[:: max(len(cells) // 1000, 1)]} for heading, cells in table.columns.items()}
    counts = {heading: sum(bool(images.matches(cell, folder)) for cell in cells) for heading, cells in sample.items()}
    # Small numbers are the names of many files, and also labels, ages and the numbers of rows.
    counts = {
        heading: count
        for heading, count in counts.items()
        if count
        and (
            says(heading, "file")
            or not all(map(str.isdecimal, sample[heading] - {""}))
            or 2 * count > min(len(table.columns[heading]), 1000)
        )
    }
    best = [heading for heading, count in counts.items() if count == max(counts.values())]
    best = [
        heading for heading in counts if says(heading, "file") and 2 * counts[heading] > max(counts.values())
    ] or best
    if len(best) > 1:
        raise table.unclear("file", best)
    return next(iter(best), None)


def stated_split(table: Table, cell: str) -> str:
    if split := split_in(cell):
        return split
    raise UserError(f"{table.path} has the split {cell!r}. Each must be one of {', '.join(SPLITS)}.")
