"""What all charts share. They are drawn on figures of their own, so a notebook's pyplot is left alone."""

import functools
import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from matplotlib import font_manager, rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000")
"""From Okabe and Ito's palette, which colour-blind readers can tell apart. Dashes and markers differ as well."""
DASHES = ("-", "--", ":", "-.")
MARKERS = "os^Dv"
STYLE = {
    "font.size": 10,
    "text.parse_math": False,  # A name with two dollar signs is still a name.
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def chart[**P](draw: Callable[P, Figure]) -> Callable[P, bytes]:
    """Decorate a function that draws a figure, so that it returns a PNG file in the reports' style."""

    @functools.wraps(draw)
    def as_png(*args: P.args, **kwargs: P.kwargs) -> bytes:
        with report_style():
            return saved(draw(*args, **kwargs), format="png", dpi=130)

    return as_png


class PaperChart(NamedTuple):
    png: bytes
    pdf: bytes


def paper_chart[**P](draw: Callable[P, Figure]) -> Callable[P, PaperChart]:
    """Like `chart`, with a PDF file too."""

    @functools.wraps(draw)
    def as_files(*args: P.args, **kwargs: P.kwargs) -> PaperChart:
        with report_style():
            figure = draw(*args, **kwargs)
            png = saved(figure, format="png", dpi=130)
            figure.set_layout_engine("none")  # The layout has been worked out, which takes most of the time.
            return PaperChart(png, saved(figure, format="pdf", metadata={"CreationDate": None}))

    return as_files


def report_style() -> AbstractContextManager[None]:
    defaults = {key: value for key, value in rcParamsDefault.items() if key != "backend"}
    return rc_context(defaults | STYLE)  # type: ignore[arg-type, operator]


def saved(figure: Figure, **options: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, **options)
    return file.getvalue()


def line_style(index: int) -> dict[str, Any]:
    lap, place = divmod(index, len(COLOURS))
    return dict(color=COLOURS[place], linestyle=DASHES[lap % len(DASHES)], marker=MARKERS[index % len(MARKERS)], ms=4)


def by_epoch(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid()


def drawable(names: list[str], longest: int) -> list[str]:
    """Return names for a chart. One that the font cannot draw becomes its number in the page's table."""
    letters = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    cut = [name if len(name) <= longest else name[: longest // 2] + "…" + name[1 - longest // 2 :] for name in names]
    return [name if all(ord(c) in letters for c in name) else f"#{i}" for i, name in enumerate(cut)]
