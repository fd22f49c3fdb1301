"""The table of epochs and the progress bar, on a terminal or in a notebook cell."""

import html
import time
from collections.abc import Sequence
from typing import Any

from resflax.runs.folder import Row
from resflax.runtime.log import in_notebook, is_quiet, say
from resflax.runtime.streams import ProgressBar

BAR = "{percentage:3.0f}% {bar} step {n:,} of {total:,}, {remaining} left"
FORMATS = {"epoch": "d", "step": ",d", "train_seconds": ",.1f", "learning_rate": ".3g", "grad_norm": ".3g"}
FORMATS |= {f"{split}_loss": ".4f" for split in ("train", "validation", "test")}
FORMATS |= {f"{split}_accuracy": ".2%" for split in ("train", "validation", "test")}


def cells(row: Row) -> dict[str, str]:
    """Format an epoch's metrics, under their headings."""
    return {
        key.replace("_", " "): "-" if value is None else format(value, FORMATS.get(key, ".4g"))
        for key, value in row.items()
    }


def as_text(table: list[list[str]], words: Sequence[int] = (0, 1, -1)) -> str:
    """Lay out a table, with the columns in `words` aligned to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    words = [column % len(widths) for column in words]
    aligned = [
        [(str.ljust if i in words else str.rjust)(*cell) for i, cell in enumerate(zip(row, widths, strict=True))]
        for row in table
    ]
    return "\n".join("  ".join(row).rstrip() for row in aligned)


class TerminalDisplay:
    """A line for each epoch on standard error and, if that is a terminal, a progress bar below them."""

    def __init__(self, step: int, total_steps: int) -> None:
        self._headings: list[str] = []
        # With no smoothing the time left comes from the whole run so far, and so allows for evaluation.
        hidden = is_quiet() or None
        self._bar = ProgressBar(
            total=total_steps, initial=step, bar_format=BAR, disable=hidden, leave=False, smoothing=0
        )

    def advance(self, steps: int) -> None:
        self._bar.update(steps)

    def add_row(self, row: Row) -> None:
        shown = cells(row)
        if self._headings != [*shown]:
            self._headings = [*shown]
            say("  ".join(heading.rjust(7) for heading in shown))
        say("  ".join(cell.rjust(max(len(heading), 7)) for heading, cell in shown.items()))

    def close(self) -> None:
        self._bar.close()


class NotebookDisplay:
    """One output that is redrawn in place: a table of the latest epochs, and a progress bar. It needs no widgets."""

    ROWS, REDRAW_SECONDS = 12, 0.5

    def __init__(self, step: int, total_steps: int) -> None:
        from IPython.display import DisplayHandle

        self._step, self._total_steps, self._drawn_at = step, total_steps, time.monotonic()
        self._rows: list[dict[str, str]] = []
        self._output: Any = DisplayHandle()
        self._output.display(self._content(running=True), raw=True)

    def advance(self, steps: int) -> None:
        self._step += steps
        if time.monotonic() - self._drawn_at > self.REDRAW_SECONDS:
            self._drawn_at = time.monotonic()
            self._output.update(self._content(running=True), raw=True)

    def add_row(self, row: Row) -> None:
        self._rows = [*self._rows, cells(row)][-self.ROWS :]

    def close(self) -> None:
        self._output.update(self._content(running=False), raw=True)

    def _content(self, running: bool) -> dict[str, str]:
        headings = [*self._rows[-1]] if self._rows else []
        rows = [[row.get(heading, "") for heading in headings] for row in self._rows]
        done, total = self._step, self._total_steps
        bar = f'<progress value="{done}" max="{total}"></progress> step {done:,} of {total:,}'
        return {
            "text/html": as_html([headings, *rows]) + (bar if running else ""),
            "text/plain": as_text([headings, *rows], words=()),
        }


def as_html(table: list[list[str]]) -> str:
    """Return a table whose first row is its heading, with every cell escaped."""

    def row(tag: str, texts: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(row("td", texts) for texts in table[1:])
    return f"<table><thead>{row('th', table[0])}</thead><tbody>{body}</tbody></table>"


def open_display(step: int, total_steps: int) -> TerminalDisplay | NotebookDisplay:
    return (NotebookDisplay if in_notebook() and not is_quiet() else TerminalDisplay)(step, total_steps)
