"""Reads a table of labels, and tells what each of its columns is for."""

import io
import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from resflax.errors import UserError, first_line

ENDINGS = (".csv", ".tsv", ".parquet")
NAMES = {
    "file": r"(.*_)?(file|filename|image|img|path|filepath|id|name)(_?(id|name|path))?",
    "label": r"(label|class|category|target)(e?s|_?(name|id))?",
    "split": r"(data_?)?(split|set|subset|partition|usage)",
    "subject": r"(subject|patient|participant|donor|lesion)(_?(id|name|number))?",
}
"""The headings that say what a column is for."""
NO_LABEL = ("", "-1", "unlabeled", "unlabelled", "nan", "null", "n/a")


class Table(NamedTuple):
    path: Path
    columns: dict[str, list[str]]
    """Each column's cells by its heading, as text with no space around it."""

    def named(self, role: str, chosen: Mapping[str, str | None]) -> str | None:
        """Return the column that `data.ROLE_column` names, or else the one whose heading says so, if any."""
        if heading := chosen.get(role):
            if heading not in self.columns:
                raise UserError(f"data.{role}_column is {heading}, but {self.path} has {self.headings()}.")
            return heading
        found = [heading for heading in self.columns if says(heading, role)]
        if len(found) > 1:
            raise self.unclear(role, found)
        return next(iter(found), None)

    def headings(self) -> str:
        return f"the columns {', '.join(self.columns)}"

    def unclear(self, role: str, candidates: list[str]) -> UserError:
        return UserError(
            f"Cannot tell which column of {self.path} holds each image's {role}. It has {self.headings()}."
            f" Head that column alone `{role}`, or train with a setting such as"
            f" --config.data.{role}_column={next(iter(candidates), 'NAME')}."
            " With data.tables=False, training goes by the folders and ignores any table."
        )


def says(heading: str, role: str) -> bool:
    return re.fullmatch(NAMES[role], re.sub(r"[ .-]", "_", heading.lower())) is not None


def read_rows(path: Path) -> list[list[str]]:
    """Return a table's rows as text. DuckDB finds a text file's delimiter and quoting."""
    import duckdb
    import pyarrow.parquet

    try:
        if path.suffix.lower() == ".parquet":
            table = pyarrow.parquet.read_table(path)
            rows: list[Any] = [table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True)]
        else:
            text = io.StringIO(path.read_text(encoding="utf-8-sig"))
            with duckdb.connect() as database:
                rows = database.read_csv(
                    text, header=False, all_varchar=True, null_padding=True, parallel=False
                ).fetchall()
    except UnicodeError as error:
        raise UserError(f"{path} is not in UTF-8. Save it as CSV in UTF-8, or set data.tables=False.") from error
    except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
        raise UserError(
            f"Cannot read {path}: {first_line(error).rstrip('.')}. Save it as CSV in UTF-8, or set data.tables=False."
        ) from error
    return [["" if cell is None else str(cell).strip() for cell in row] for row in rows]


def read_table(path: Path, is_image: Callable[[str], bool]) -> Table:
    """Read a table by its columns. The headings, if it has any, lie above the first row that names an image."""
    rows = [row for row in read_rows(path) if any(row)]
    first = next(
        (i for i, row in enumerate(rows[:1000]) if any(is_image(cell) for cell in row) and not is_heading(row)), 1
    )
    above = [i for i, row in enumerate(rows[:first]) if sum(map(bool, row)) > 1 or len(row) == 1]
    # The first rows may name files that are missing, so the headings are the first row that looks like them.
    start = next((i for i in above if is_heading(rows[i])), above[0] if above else None)
    headings, rows = (rows[start], rows[start + 1 :]) if start is not None else ([], rows[first:])
    columns: dict[str, list[str]] = {}
    for number, (heading, cells) in enumerate(
        itertools.zip_longest(headings, zip(*rows, strict=True), fillvalue=""), 1
    ):
        if any(cells) or says(heading, "label"):  # If the labels are blank, no other column may stand in for them.
            columns[heading if heading and heading not in columns else f"column{number}"] = list(cells)
    return Table(path, columns)


def is_heading(row: list[str]) -> bool:
    return any(says(cell, role) for cell in row for role in NAMES)


def labels_in(
    table: Table, others: set[str | None], chosen: Mapping[str, str | None], is_optional: bool
) -> list[str] | None:
    """Return each row's label, or None if the table has none. `others` are the columns that have another use.

    Where labels are optional, a column is not taken for them just because it is the only one left.
    """
    left = [heading for heading in table.columns if heading not in others]
    if is_optional and chosen.get("label") not in (None, *left):
        return None
    heading = table.named("label", chosen) or (left[0] if len(left) == 1 and not is_optional else None)
    if heading:
        return ["" if cell.lower() in NO_LABEL else " ".join(cell.split()) for cell in table.columns[heading]]
    is_one_hot = len(left) > 1 and all({*table.columns[heading]} <= {"0", "1", "0.0", "1.0"} for heading in left)
    if not left or (is_optional and not is_one_hot):
        return None
    if not is_one_hot:
        raise table.unclear("label", left)
    classes, labels = [heading for heading in left if heading.lower() not in NO_LABEL], []
    for number, row in enumerate(zip(*(table.columns[name] for name in classes), strict=True), 1):
        marked = [name for name, cell in zip(classes, row, strict=True) if cell[0] == "1"]
        if len(marked) > 1:
            first_cell = next(iter(table.columns.values()))[number - 1]
            raise UserError(f"{table.path} gives {first_cell} the labels {' and '.join(marked)}. Give each image one.")
        labels.append(marked[0] if marked else "")
    return labels
