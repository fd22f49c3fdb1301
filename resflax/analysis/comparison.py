"""Runs side by side: the settings that differ, the curves together, and a paired test on the test images."""

import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

from resflax.analysis import study_charts
from resflax.analysis.notebook import images, paragraphs
from resflax.analysis.page import write_paper_page
from resflax.analysis.statistics import paired_by_image
from resflax.config.loading import as_json
from resflax.config.settings import SETTINGS, with_defaults
from resflax.errors import UserError
from resflax.runs import identity
from resflax.runs.details import Details, load_details
from resflax.runs.display import as_html, as_text
from resflax.runs.folder import FORMAT_VERSION, Row, RunFolder, Workdir, read_manifest
from resflax.runs.identity import Record
from resflax.runs.location import Location

MANIFEST = "comparison.json"
Table = list[list[str]]


class Run(NamedTuple):
    folder: str
    record: Record
    summary: dict[str, Any]
    """It is empty until the run has finished."""
    history: list[Row]
    details: Details


class Comparison(dict[str, Any]):
    """The contents of `comparison.json`, and the `workdir` that it is saved in. Printing it gives the tables."""

    workdir: str
    charts: list[bytes]

    def tables(self) -> list[Table]:
        names = [run["name"] for run in self["runs"]]
        settings = [["setting", *names], *([key, *map(str, values)] for key, values in self["settings"].items())]
        return [settings, scores_table(self["runs"])] if self["settings"] else [scores_table(self["runs"])]

    def __str__(self) -> str:
        return "\n\n".join([*map(as_text, self.tables()), "\n".join(self["notes"])])

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.tables())) + paragraphs(self["notes"]) + images(self.charts)


def compare(runs: Iterable[str | os.PathLike[str]], workdir: Workdir = None) -> Comparison:
    """Compare the run folders in `runs` with the first, and write a report in `workdir`. It needs no data or code."""
    loaded = [read_run(path) for path in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if len(loaded) < 2:
        raise UserError("A comparison takes two run folders or more. `resflax report` describes one.")
    folder = Location.of(workdir or f"runs/compare-{identity.digest([run.folder for run in loaded])[:8]}")
    read_manifest(folder, MANIFEST, "comparison", "runs")
    names = short_names([run.folder for run in loaded])
    rows = [{"name": name} | scores_of(run, loaded[0]) for name, run in zip(names, loaded, strict=True)]
    comparison = Comparison(format_version=FORMAT_VERSION, runs=rows, settings=differing(loaded), notes=notes_on(rows))
    (folder / MANIFEST).write_json(comparison)
    histories = {name: [run.history] if run.history else [] for name, run in zip(names, loaded, strict=True)}
    scored = [key.removesuffix("_loss") for run in loaded for row in run.history[:1] for key in row]
    charts = {"curves": study_charts.curves(histories, max(("test", "validation"), key=scored.count))}
    write_paper_page(folder, "comparison.html", charts, title="Comparison", tables=comparison.tables(), **comparison)
    comparison.workdir, comparison.charts = str(folder), [chart.png for chart in charts.values()]
    return comparison


def read_run(path: str | os.PathLike[str]) -> Run:
    folder = RunFolder(Location.of(path))
    if (record := folder.record()) is None:
        raise UserError(f"There is no run in {folder.path}. Give the folder that `train` named.")
    return Run(str(folder.path), record, folder.summary() or {}, folder.history(), load_details(folder.path))


def short_names(folders: list[str]) -> list[str]:
    """Name each run by as much of the end of its path as tells the runs apart."""
    paths = [PurePath(folder).parts for folder in folders]
    for length in range(1, max(map(len, paths)) + 1):
        if len(set(names := [str(PurePath(*parts[-length:])) for parts in paths])) == len(names):
            return names
    raise UserError("One run was given twice. Give each folder once.")


def differing(runs: list[Run]) -> dict[str, list[Any]]:
    """Return each run's value of whatever affects the result and differs. Data and code show as hashes."""

    def parts(record: Record) -> dict[str, Any]:
        settings = {key: value for key, value in with_defaults(record["settings"]).items() if SETTINGS[key].identity}
        others = {key: value for key, value in identity.identity(record).items() if key not in SETTINGS}
        return as_json(settings) | {key: identity.digest(value)[:8] for key, value in others.items()}

    found = [parts(run.record) for run in runs]
    values = {key: [own.get(key) for own in found] for run in found for key in run}
    return {key: each for key, each in values.items() if any(value != each[0] for value in each)}


def scores_of(run: Run, baseline: Run) -> dict[str, Any]:
    scores = {key: run.summary.get(key) for key in ("test_accuracy", "test_examples", "train_seconds")}
    difference, obstacle = None, None if run is baseline else obstacle_to_pairing(run, baseline)
    if run is not baseline and not obstacle:
        difference = paired_by_image(*(each.details["predicted"] == each.details["labels"] for each in (run, baseline)))
    return {"folder": run.folder, "epochs": len(run.history), **scores, "difference": difference, "unpaired": obstacle}


def obstacle_to_pairing(run: Run, baseline: Run) -> str | None:
    """Say why the two runs' answers cannot be paired image by image, or return None if they can."""
    for each, subject in ((run, "it"), (baseline, "the baseline")):
        if not each.summary:
            return f"{subject} has not finished"
        if not each.summary["test_examples"]:
            return f"{subject} has no test set"
        if "predicted" not in each.details:
            return f"{subject} has no details.npz, which holds its answers"
    same_data = run.record["data_fingerprint"] == baseline.record["data_fingerprint"]
    same_test = str(run.details.get("split_sha256", "")) == str(baseline.details.get("split_sha256"))
    return None if same_data or same_test else "the two are not known to have the same test images"


def scores_table(runs: list[dict[str, Any]]) -> Table:
    def row(run: dict[str, Any]) -> list[str]:
        difference, is_scored = run["difference"], run["test_accuracy"] is not None
        cells = [run["name"], str(run["epochs"]), f"{run['test_accuracy']:.2%}" if is_scored else ""]
        cells += ["" if run["train_seconds"] is None else f"{run['train_seconds']:,.1f}"]
        if not difference:
            return [*cells, "", "", "", "", "not paired" if run["unpaired"] else "baseline"]
        counts = [f"{difference[key]:,}" for key in ("gained", "lost")]
        return [
            *cells,
            f"{100 * difference['mean']:+.2f}",
            *counts,
            f"{difference['p_value']:.2g}",
            difference["verdict"],
        ]

    return [
        ["run", "epochs", "test accuracy", "train seconds", "difference", "gained", "lost", "p", "verdict"],
        *map(row, runs),
    ]


def notes_on(runs: list[dict[str, Any]]) -> list[str]:
    notes = [f"{run['name']} has no paired test, because {run['unpaired']}." for run in runs if run["unpaired"]]
    if any(run["difference"] for run in runs):
        notes += [
            f"Differences are in points from {runs[0]['name']}. A run gains the test images that only it gets right,"
            " and loses those that only the baseline does. p is from McNemar's exact test on those.",
            "That compares these trained networks, and not their settings: another seed can differ as much."
            " `resflax study` allows for the seed.",
        ]
    return notes
