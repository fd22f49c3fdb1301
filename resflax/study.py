"""`resflax study`: trains every variant with every seed, and compares them."""

import contextlib
import re
from threading import Event
from typing import NamedTuple

from ml_collections import ConfigDict

from resflax.analysis.results import Manifest
from resflax.analysis.study_report import write_study_report
from resflax.config.loading import flatten, nest
from resflax.config.studies import Plan
from resflax.errors import DivergedError, StoppedError, UserError
from resflax.experiment import Run
from resflax.runs import identity
from resflax.runs.display import say
from resflax.runs.folder import FORMAT_VERSION, RunFolder, Workdir, read_manifest
from resflax.runs.location import Location
from resflax.runtime.signals import stop_on_signal
from resflax.training.task import Workbench

MAX_VALIDATION = 5000


class Entry(NamedTuple):
    variant: str
    run: Run

    @property
    def folder(self) -> str:
        """The hash covers the seed and all that affects the result, so an edited variant never finds a stale run."""
        name = re.sub(r"[^\w=+-]+", "_", self.variant.replace(".", "_"))[:60]
        return f"runs/{name}-seed{self.run.config.seed}-{identity.short_hash(self.run.record)}"


def main(plan: Plan, workdir: Workdir, shard: tuple[int, int], command: str) -> None:
    """Shard `(i, n)` takes every n-th run, from the i-th on."""
    folder = Location.of(workdir or f"runs/{plan.name}" + f"-{identity.digest(plan.overrides)}" * bool(plan.overrides))
    if (saved := read_manifest(folder, "study.json", "study", "runs")) and saved["name"] != plan.name:
        raise UserError(f"{folder} holds the study {saved['name']}, and this is {plan.name}. Use another workdir.")
    bench = Workbench()
    configs = {name: with_validation(c, bench) if plan.is_grid else c for name, c in plan.configs.items()}
    # Seed by seed, so that an unfinished study still has pairs to compare.
    entries = [
        Entry(
            name,
            Run(nest(flatten(config) | {"name": name.replace("/", " "), "seed": seed}), bench, with_gradients=True),
        )
        for seed in plan.seeds
        for name, config in configs.items()
    ]
    todo = [entry for entry in entries[shard[0] :: shard[1]] if not has_ended(RunFolder(folder / entry.folder))]
    for entry in todo:
        try:
            bench.trainer(entry.run.config)  # Refuse a variant now, and not after the others have trained for an hour.
        except UserError as error:
            raise UserError(f"Variant {entry.variant}: {error}") from error
    manifest = describe_study(plan, entries, command)
    (folder / "study.json").write_json(manifest)
    with stop_on_signal() as stop:
        train_each(todo, folder, stop)
        print(write_study_report(folder, manifest))
    print(f"The report is {folder / 'report.html'}")


def train_each(entries: list[Entry], folder: Location, stop: Event) -> None:
    for number, entry in enumerate(entries, 1):
        if stop.is_set():
            raise StoppedError("Stopped between two runs. Run the same command to resume.")
        say(f"Run {number} of {len(entries)}: {entry.variant}, seed {entry.run.config.seed}")
        try:
            entry.run.complete(RunFolder(folder / entry.folder), contextlib.nullcontext(stop))
        except DivergedError as error:
            say(f"This run diverged. {error}")
        say("")


def has_ended(run: RunFolder) -> bool:
    return bool(run.summary() or run.divergence())


def with_validation(config: ConfigDict, bench: Workbench) -> ConfigDict:
    """A grid needs a split to rank on. If the config has none, it gets a tenth of the training images."""
    if bench.data(config).validation:
        return config
    size = min(max(len(bench.data(config).train.labels) // 10, 1), MAX_VALIDATION)
    return nest(flatten(config) | {"data.validation_size": size})


def describe_study(plan: Plan, entries: list[Entry], command: str) -> Manifest:
    return identity.as_json(
        {
            "format_version": FORMAT_VERSION,
            "name": plan.name,
            "command": command,
            "grid": plan.is_grid,
            "variants": plan.changes,
            "runs": [{"variant": e.variant, "seed": e.run.config.seed, "folder": e.folder} for e in entries],
        }
    )
