"""A study's `results.json`, its tables and its report."""

import urllib.parse

from resflax.analysis import study_charts
from resflax.analysis.page import write_paper_page
from resflax.analysis.results import Manifest, Results, collect
from resflax.analysis.tables import as_csv, as_latex
from resflax.analysis.wording import conclusions, results_table
from resflax.runs.details import load_details
from resflax.runs.folder import RunFolder
from resflax.runs.location import Location


def write_study_report(folder: Location, manifest: Manifest) -> Results:
    """Bring the files up to date, and return the results."""
    written, results = None, collect(folder, manifest)
    while results != written:  # Another shard may finish meanwhile, and its files must not be replaced by older ones.
        (folder / "results.json").write_json(results)
        write(folder, manifest, results)
        written, results = results, collect(folder, manifest)
    return results


def write(folder: Location, manifest: Manifest, results: Results) -> None:
    finished: dict[str, list[Location]] = {name: [] for name in manifest["variants"]}
    for run in results["runs"]:
        finished[run["variant"]] += [folder / run["folder"]] * (run["status"] == "finished")
    histories = {name: [rows for run in runs if (rows := RunFolder(run).history())] for name, runs in finished.items()}
    details = {name: map(load_details, runs) for name, runs in finished.items()}
    sizes = {
        name: [found["gradient_sizes"] for found in details[name] if "gradient_sizes" in found] for name in details
    }
    shown = {}
    if any(histories.values()):
        shown["curves"] = study_charts.curves(histories)
    if any(variant["difference"] and variant["difference"]["pairs"] for variant in results["variants"]):
        shown["differences"] = study_charts.differences(results["variants"], results["metric"])
    if any(size.size for seeds in sizes.values() for size in seeds):
        shown["gradients"] = study_charts.gradients(sizes)
    (folder / "results.csv").write(as_csv(results))
    (folder / "results.tex").write(as_latex(results_table(results)))
    write_paper_page(
        folder,
        "study.html",
        shown,
        title=manifest["name"],
        manifest=manifest,
        results=results,
        table=results_table(results),
        conclusions=conclusions(results, str(folder)),
        links=["./" + urllib.parse.quote(f"{run['folder']}/report.html") for run in results["runs"]],
    )
