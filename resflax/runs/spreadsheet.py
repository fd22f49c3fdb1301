"""CSV cells that a spreadsheet will not run. Quoting does not stop it from reading `=...` as a formula."""

import csv
import io

FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(cell: str, guard: str = "'") -> str:
    return guard + cell if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(FORMULA_STARTS) else cell


def as_path(cell: str) -> str:
    """The result still names the same file."""
    return as_text(cell, "./")


def line(*cells: str) -> str:
    """One row, without its ending. Asked for bare newlines, `csv` may leave a carriage return in a name unquoted."""
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")
