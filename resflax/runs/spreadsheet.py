"""CSV cells that a spreadsheet will not run. Quoting does not stop it from reading `=...` as a formula."""

import csv
import io

FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(cell: str, guard: str = "'") -> str:
    return guard + cell if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(FORMULA_STARTS) else cell


def as_path(cell: str) -> str:
    """Keep a spreadsheet from running a path as a formula, in a way that still names the same file."""
    return as_text(cell, "./")


def line(*cells: str) -> str:
    """Format one row without its ending. Asked for bare newlines, `csv` may leave a carriage return unquoted."""
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")
