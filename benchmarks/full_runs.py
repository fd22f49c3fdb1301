"""Keeps the small files of full runs on CIFAR-10, and writes the table and the figure that report them.

python -m benchmarks.full_runs CONFIG RUN_FOLDER...
"""

import argparse
import collections
import json
import shutil
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.race import ROOT
from benchmarks.report import rewrite, table
from resflax.analysis.charts import COLOURS, by_epoch, chart
from resflax.analysis.statistics import paired_difference

KEPT = ROOT / "benchmarks/results/runs"
PUBLISHED = {
    "plainnet30": "",
    "resnet30": "1.59 points above PlainNet-30, in one run of each (Lazar)",
    "resnet30_tuned": "",
    "resnet20": "91.25% (He et al. 2015), and 91.49% ± 0.22 in five reruns",
}
"""The configs in the table's order, each with the figure that it stands beside."""


class Run(NamedTuple):
    summary: dict[str, Any]
    curve: list[float]
    """The test accuracy after each epoch, in per cent."""


Runs = dict[str, dict[int, Run]]
"""By config and seed."""


def keep(config: str, folder: Path, kept: Path = KEPT) -> None:
    record = without_folders(json.loads((folder / "config.json").read_text()))
    target = kept / f"{config}-seed{record['settings']['seed']}"
    target.mkdir(parents=True, exist_ok=True)
    for name in ("summary.json", "metrics.jsonl"):
        shutil.copyfile(folder / name, target / name)
    (target / "config.json").write_text(json.dumps(record, indent=1) + "\n")


def without_folders(value: Any) -> Any:
    """Cut each absolute path in a run's record down to the file's name."""
    if isinstance(value, dict):
        return {key: without_folders(each) for key, each in value.items()}
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def read_runs(kept: Path = KEPT) -> Runs:
    runs: Runs = collections.defaultdict(dict)
    for folder in sorted(kept.glob("*-seed*")):
        config, _, seed = folder.name.rpartition("-seed")
        rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
        summary = json.loads((folder / "summary.json").read_text())
        runs[config][int(seed)] = Run(summary, [100 * row["test_accuracy"] for row in rows])
    return {config: runs[config] for config in PUBLISHED}


def row(config: str, runs: list[Run]) -> list[str]:
    if not runs:
        return [f"`{config}`", "", "", "not yet measured", "", "", PUBLISHED[config]]
    scores = [100 * run.summary["test_accuracy"] for run in runs]
    spread = f" ± {statistics.stdev(scores):.2f}" if len(runs) > 1 else ""
    last_five = statistics.mean(max(run.curve[-5:]) - min(run.curve[-5:]) for run in runs)
    return [
        f"`{config}`",
        str(len(runs)),
        str(len(runs[0].curve)),
        f"{statistics.mean(scores):.2f}%{spread}",
        f"{last_five:.2f}",
        f"{statistics.mean(run.summary['flops'] for run in runs) / 1e15:.3g}",
        PUBLISHED[config],
    ]


def shortcut_gain(runs: Runs, epochs: int) -> str:
    """Describe ResNet-30's lead over PlainNet-30, with each run scored by the mean of its last `epochs`."""
    residual, plain = (
        {seed: statistics.mean(run.curve[-epochs:]) for seed, run in runs[config].items()}
        for config in ("resnet30", "plainnet30")
    )
    gain = paired_difference(residual, plain)
    return f"{gain['mean']:+.2f} points" + (
        " ({:+.2f} to {:+.2f})".format(*gain["interval"]) if gain["interval"] else ""
    )


def section(runs: Runs) -> str:
    devices = ", ".join(sorted({run.summary["device"] for seeds in runs.values() for run in seeds.values()}))
    header = ["Config", "Seeds", "Epochs", "Test accuracy", "Range of the last five epochs", "PFLOPs", "Published"]
    rows = [row(config, [*seeds.values()]) for config, seeds in runs.items()]
    text = table(f"Trained on: {devices}." if devices else "", header, rows).lstrip()
    if runs["resnet30"].keys() & runs["plainnet30"].keys():
        text += (
            f"\n\nShortcuts give ResNet-30 {shortcut_gain(runs, 1)} at the last epoch, and {shortcut_gain(runs, 5)}"
            " over the last five.\nAny brackets hold the 95% paired t-interval over the seeds."
        )
    return text


@chart
def curves(runs: Runs) -> Figure:
    figure = Figure((10, 3.6))
    short, long = figure.subplots(1, 2, sharey=True)
    panels = {"plainnet30": short, "resnet30": short, "resnet30_tuned": short, "resnet20": long}
    for (config, axes), colour in zip(panels.items(), COLOURS, strict=False):
        if not runs[config]:
            continue
        seeds = np.array([run.curve for run in runs[config].values()])
        epochs = np.arange(1, seeds.shape[1] + 1)
        axes.plot(epochs, seeds.mean(axis=0), color=colour, label=f"{config}: {seeds[:, -1].mean():.1f}%")
        axes.fill_between(epochs, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    long.axhline(91.25, color="black", linestyle=":", linewidth=1, label="He et al.: 91.25%")
    short.set(ylabel="CIFAR-10 test accuracy, %", ylim=(40, 100))
    for axes, title in ((short, "30 layers: the mean and range of the seeds"), (long, "ResNet-20")):
        by_epoch(axes, title)
        axes.legend(loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", choices=PUBLISHED)
    parser.add_argument("folders", nargs="*", type=Path)
    flags = parser.parse_args()
    for folder in flags.folders:
        keep(flags.config, folder)
    runs = read_runs()
    rewrite(ROOT / "docs/results.md", "benchmarks.full_runs", section(runs))
    if any(runs.values()):
        (ROOT / "docs/full-runs.png").write_bytes(curves(runs))


if __name__ == "__main__":
    main()
