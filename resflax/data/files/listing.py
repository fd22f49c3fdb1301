"""From what the user downloaded to a list of labelled images: a folder, an archive, a table or Parquet files."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from resflax.data.dataset import list_some
from resflax.data.files import tables
from resflax.data.files.labelled import list_by_tables, tables_among
from resflax.data.files.layout import Listing, class_folder, list_by_folders, split_named
from resflax.data.files.unpacking import image_column, is_archive, unpack_archive, unpack_parquet
from resflax.data.files.walking import inner_files
from resflax.errors import UserError


class Reading(NamedTuple):
    """The `data` settings that say which files count, and where their labels are."""

    exclude: Sequence[str] = ()
    tables: bool = True
    columns: Mapping[str, str | None] = {}
    """The heading of the `file`, `label`, `split` or `subject` column, where the user has named it."""


def holds_files(source: Path) -> bool:
    """Return True if `source` is read as image files, and False for arrays."""
    return source.is_dir() or is_archive(source) or source.name.lower().endswith(tables.ENDINGS)


def list_source(source: Path, reading: Reading, classes: Collection[str] = ()) -> tuple[Path, Listing]:
    """Return the folder that the images lie in, and their listing.

    A model that is being scored gives its `classes`. A folder named as one is then that class, and tables are optional.
    """
    if source.is_file() and source.suffix.lower() == ".parquet" and image_column(source):
        return list_source(unpack_parquet([source]), reading)
    only_table = source.name if source.is_file() and not is_archive(source) else None
    root = source if source.is_dir() else source.parent if only_table else unpack_archive(source)
    images, others = inner_files(root, class_folder)
    if not images and (
        packed := [root / path for path in others if path.lower().endswith(".parquet") and image_column(root / path)]
    ):
        return list_source(unpack_parquet(packed), reading)
    if not only_table and (outer := outer_folder(images, others)) and outer not in classes:
        inner_patterns = [pattern.removeprefix(f"{outer}/") for pattern in reading.exclude]
        return list_source(root / outer, reading._replace(exclude=inner_patterns), classes)

    patterns = [pattern.removeprefix(f"{root}/") for pattern in reading.exclude]  # Messages give the root in front.
    excluded = {*patterns}.intersection(images) | {path for each in patterns for path in fnmatch.filter(images, each)}
    images = [path for path in images if path not in excluded]
    names = [only_table] if only_table else tables_among(others) if reading.tables else []
    names = [name for name in names if only_table or not any(fnmatch.fnmatch(name, each) for each in patterns)]
    listing = list_by_tables(root, names, images, reading.columns) if names else None
    if listing is None and only_table:
        raise UserError(f"{source} labels no image below {root}. It needs a column of file names and one of labels.")
    if listing is None and not classes and (unread := [role for role, heading in reading.columns.items() if heading]):
        raise UserError(f"data.{unread[0]}_column is set, but no table in {root} labels its images.")
    listing = listing or list_by_folders(root, images, others)
    left_out = [f"Left out by data.exclude: {list_some(sorted(excluded))}."] if excluded else []
    return root, listing._replace(notes=(*listing.notes, *left_out))


def outer_folder(images: Sequence[str], others: Sequence[str]) -> str | None:
    """Return the folder that wraps the whole set, as archives so often have."""
    top = images[0].partition("/")[0] if images else ""
    if not top or split_named(top) or tables_among(others) or not all(path.startswith(f"{top}/") for path in images):
        return None
    has_table = tables_among([path.removeprefix(f"{top}/") for path in others if path.startswith(f"{top}/")])
    return top if has_table or sum(path.count("/") == 1 for path in images) <= len(images) / 10 else None
