"""Runs side by side: the settings that differ, the curves together, and a paired test on the test images."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

from resflax.analysis import study_charts
from resflax.analysis.notebook import images, paragraphs
from resflax.analysis.page import write_paper_page
from resflax.analysis.statistics import paired_by_image
from resflax.analysis.wording import as_table, shown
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
        settings = [["setting", *names], *([key, *map(briefly, values)] for key, values in self["settings"].items())]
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
    charts = {"curves": study_charts.curves(histories)}
    write_paper_page(folder, "comparison.html", charts, title="Comparison", tables=comparison.tables(), **comparison)
    comparison.workdir, comparison.charts = str(folder), [chart.png for chart in charts.values()]
    return comparison


def read_run(path: str | os.PathLike[str]) -> Run:
    folder = RunFolder(Location.of(path))
    if (folder.path / "study.json").is_file():
        raise UserError(f"{folder.path} holds a study. Give runs from {folder.path / 'runs'}.")
    if not (folder.path / "config.json").is_file() or (record := folder.record()) is None:
        raise UserError(f"There is no run in {folder.path}. Give the folder that `train` named.")
    details: Details = {}
    with contextlib.suppress(UserError):  # The notes then say that the run has no paired test, and why.
        details = load_details(folder.path)
    return Run(str(folder.path), record, folder.summary() or {}, folder.history(), details)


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
        for pattern, group in settings.pop("optimizer.groups").items():
            settings |= {f"optimizer.groups[{pattern}].{key}": value for key, value in group.items()}
        return as_json(settings) | {key: identity.digest(value)[:8] for key, value in others.items()}

    found = [parts(run.record) for run in runs]
    values = {key: [own.get(key) for own in found] for run in found for key in run}
    return {key: each for key, each in values.items() if any(value != each[0] for value in each)}


def briefly(value: Any) -> str:
    """Write a setting's value, with a long list's repeats counted: 0.5 x3, 1.0 x9."""
    if not (isinstance(value, list) and len(value) > 4):
        return str(value)
    runs = [(item, len([*repeats])) for item, repeats in itertools.groupby(value)]
    return ", ".join(f"{item} x{count}" if count > 1 else str(item) for item, count in runs)


def scores_of(run: Run, baseline: Run) -> dict[str, Any]:
    known = run.summary or {"train_seconds": run.history[-1]["train_seconds"] if run.history else None}
    scores = {key: known.get(key) for key in ("validation_accuracy", "test_accuracy", "test_examples", "train_seconds")}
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
            return f"{subject} lacks a readable details.npz, which holds its answers"
    same_data = run.record["data_fingerprint"] == baseline.record["data_fingerprint"]
    same_test = str(run.details.get("split_sha256", "")) == str(baseline.details.get("split_sha256"))
    return None if same_data or same_test else "the two are not known to have the same test images"


def scores_table(runs: list[dict[str, Any]]) -> Table:
    def row(run: dict[str, Any]) -> dict[str, str]:
        difference = run["difference"] or {}
        return {
            "run": run["name"],
            "epochs": str(run["epochs"]),
            "train seconds": shown(run["train_seconds"], ",.1f"),
            "validation accuracy": shown(run["validation_accuracy"], ".2%"),
            "test accuracy": shown(run["test_accuracy"], ".2%"),
            "test images": shown(run["test_examples"], ","),
            "difference": shown(difference.get("mean"), "+.2f", 100),
            **{key: shown(difference.get(key), ",") for key in ("gained", "lost")},
            "p": shown(difference.get("p_value"), ".2g"),
            "verdict": difference.get("verdict", "not paired" if run["unpaired"] else "baseline"),
        }

    return as_table([row(run) for run in runs])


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
