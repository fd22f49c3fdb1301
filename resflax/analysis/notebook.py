"""What `train` and `run_study` return. Each is plain data that also shows itself in a notebook cell."""

import html
from typing import Any, NamedTuple, Self

from resflax.analysis import run_charts
from resflax.analysis.page import data_url
from resflax.analysis.wording import conclusions, headline, results_table
from resflax.runs.display import as_html, as_text
from resflax.runs.folder import Row
from resflax.runs.location import Location


class SummaryAndHistory(NamedTuple):
    summary: dict[str, Any]
    history: list[Row]


class Result(SummaryAndHistory):
    """A run's `summary` and `history`, which unpack as a pair, and the `workdir` that it is saved in."""

    workdir: str

    @classmethod
    def of(cls, summary: dict[str, Any], history: list[Row], folder: Location) -> Self:
        result = cls(summary, history)
        result.workdir = str(folder)
        return result

    def __fspath__(self) -> str:
        return self.workdir

    def _repr_html_(self) -> str:
        charts = [run_charts.curves(self.history), *run_charts.other_metrics(self.history).values()]
        return paragraphs([headline(self.summary, self.workdir)]) + images(charts)


class StudyResults(dict[str, Any]):
    """The contents of a study's `results.json`, and the `workdir` that it is saved in. Printing it gives the table."""

    def __init__(self, results: dict[str, Any], folder: Location) -> None:
        super().__init__(results)
        self.workdir = str(folder)
        files = (folder / "figures" / f"{name}.png" for name in ("differences", "curves"))
        self._charts = [png for file in files if (png := file.read())]  # Now, as a later call may replace them.

    def __str__(self) -> str:
        return "\n".join([as_text(results_table(self)), "", *conclusions(self, self.workdir)])

    def _repr_html_(self) -> str:
        return as_html(results_table(self)) + paragraphs(conclusions(self, self.workdir)) + images(self._charts)


def paragraphs(lines: list[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


def images(charts: list[bytes]) -> str:
    return "".join(
        f'<img src="{data_url(png)}" alt="A chart of the results" style="max-width: min(100%, 56rem)">'
        for png in charts
    )
