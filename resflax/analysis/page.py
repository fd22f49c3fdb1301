"""Writes `report.html`, with its pictures inside it and also beside it in `figures/`."""

import base64
from typing import Any

import jinja2

from resflax.analysis.charts import PaperChart
from resflax.runs.location import Location


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def write_page(folder: Location, template: str, pictures: dict[str, bytes], **context: Any) -> None:
    """Render `template` with `pictures`, which are PNG files by name. All text is escaped, so no name is markup."""
    figures = folder / "figures"
    for stale in set(figures.names()) - {f"{name}.png" for name in pictures}:
        if stale.startswith(("mistake-", "differences.")):
            (figures / stale).remove()
    for name, png in pictures.items():
        (figures / f"{name}.png").write(png)
    inline = {name: data_url(png) for name, png in pictures.items()}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("resflax.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    (folder / "report.html").write(templates.get_template(template).render(pictures=inline, **context))


def write_paper_page(folder: Location, template: str, charts: dict[str, PaperChart], **context: Any) -> None:
    """Like `write_page`, with each chart in `figures/` as a PDF file too."""
    write_page(folder, template, {name: chart.png for name, chart in charts.items()}, **context)
    for name, chart in charts.items():
        (folder / "figures" / f"{name}.pdf").write(chart.pdf)
