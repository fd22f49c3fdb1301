"""A study: trains every variant with every seed, and compares them."""

import collections
import contextlib
import os
import re
import sys
from collections.abc import Iterable
from threading import Event
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from resflax.analysis.notebook import StudyResults
from resflax.analysis.results import Manifest
from resflax.analysis.study_report import write_study_report
from resflax.config.loading import as_json, changed
from resflax.config.studies import Plan, Study, plan_study
from resflax.errors import DivergedError, StoppedError, UserError
from resflax.experiment import run_experiment
from resflax.runs import identity
from resflax.runs.active import Signals
from resflax.runs.folder import FORMAT_VERSION, RunFolder, Workdir, find_folder, read_manifest
from resflax.runs.location import Location
from resflax.runs.spec import RunSpec, specify
from resflax.runs.stopping import Callback, checked_callbacks
from resflax.runtime.lanes import run_in_lanes
from resflax.runtime.log import say, warn
from resflax.training.compiled import trace_steps
from resflax.training.lanes import lanes_for
from resflax.training.task import Task, compilation_key

MAX_VALIDATION = 5000


class Entry(NamedTuple):
    """One run of a study."""

    variant: str
    spec: RunSpec
    folder: str
    """Within the study's folder. Its hash covers all that affects the result, so an edit never finds a stale run."""


def run_study(
    study: Study | ConfigDict | str | os.PathLike[str],
    workdir: Workdir = None,
    data: Any = None,
    callbacks: Iterable[Callback] = (),
) -> StudyResults:
    """Train or resume a `Study`, or one given by name or path, and return the contents of its `results.json`.

    `data` and `callbacks` are as for `train`. The metrics that a callback gets also hold the `variant` and `seed`.
    """
    return run_plan(plan_study(study, {}), workdir, data, callbacks)


def run_plan(
    plan: Plan,
    workdir: Workdir,
    arrays: Any = None,
    callbacks: Iterable[Callback] = (),
    shard: tuple[int, int] = (0, 1),
    signals: Signals | None = None,
    command: str = "",
    argv: list[str] | None = None,
) -> StudyResults:
    """Train the runs of `plan` that have not ended. Shard `(i, n)` takes every n-th run, from the i-th on.

    Given the command line's `argv`, it may train runs side by side, each as a shard in a process of its own.
    """
    folder, callbacks = Location.of(workdir or default_workdir(plan)), checked_callbacks(callbacks)
    if (saved := read_manifest(folder, "study.json", "study", "runs")) and saved["name"] != plan.name:
        raise UserError(f"{folder} holds the study {saved['name']}, and this is {plan.name}. Use another workdir.")
    entries = list_entries(plan, specify_folds(plan, arrays), folder)
    # Callbacks see finished runs too, and decide whether one that they stopped has ended.
    todo = [e for e in entries[shard[0] :: shard[1]] if not has_ended(RunFolder(folder / e.folder), bool(callbacks))]
    tasks = make_tasks(todo)
    manifest = describe_study(plan, entries, command)
    (folder / "study.json").write_json(manifest)
    with signals or contextlib.nullcontext(Event()) as stop:
        if argv and shard == (0, 1) and (lanes := lanes_for(tasks)) > 1:
            train_side_by_side(todo, entries, [*argv, f"--workdir={folder}"], lanes, stop)
        for number, (entry, task) in enumerate(zip(todo, tasks, strict=True), 1):
            if has_ended(RunFolder(folder / entry.folder), bool(callbacks)):
                continue
            if stop.is_set():
                raise StoppedError("Stopped between two runs. Run the same command to resume.")
            say(f"Run {number} of {len(todo)}: {entry.variant}, seed {entry.spec.config.seed}")
            try:
                told = [told_of(entry, callback) for callback in callbacks]
                run_experiment(
                    entry.spec,
                    str(folder / entry.folder),
                    told,
                    contextlib.nullcontext(stop),
                    task,
                    with_gradients=True,
                )
            except DivergedError as error:
                warn(f"This run diverged. {error}")
            say("")
        return StudyResults(write_study_report(folder, manifest), folder)


def train_side_by_side(todo: list[Entry], entries: list[Entry], argv: list[str], lanes: int, stop: Event) -> None:
    """Train each run of `todo` in its own process. One that fails is left for the caller, who meets the same error."""
    say(f"Training {lanes} runs at a time, each on its own cores. That can change how a run's sums are rounded.")
    places = {entry.folder: place for place, entry in enumerate(entries)}
    commands = [
        [sys.executable, "-m", "resflax.main", *argv, f"--shard={places[e.folder]}/{len(entries)}"] for e in todo
    ]
    for number, (place, log) in enumerate(run_in_lanes(commands, lanes, stop), 1):
        if log:
            heading = f"Run {number} of {len(todo)}: {todo[place].variant}, seed {todo[place].spec.config.seed}"
            say(re.sub(r"(?m)^Run 1 of 1: .*\n", "", f"{heading}\n{log}", count=1).rstrip() + "\n")


def default_workdir(plan: Plan) -> str:
    """Name the folder after the study's file and overrides or, for a study with no file, after its configs."""
    if plan.file is None:
        configs = {name: as_json(config.to_dict()) for name, config in plan.configs.items()}
        return f"runs/{plan.name}-{identity.digest(configs)[:8]}"
    return f"runs/{plan.name}-{identity.digest(plan.overrides)[:8]}" if plan.overrides else f"runs/{plan.name}"


def specify_folds(plan: Plan, arrays: Any) -> list[dict[str, RunSpec]]:
    """Return the variants for each fold of a cross-validation, or else just once."""
    return [specify_variants(plan, arrays, {"data.fold": fold}) for fold in range(folds_of(plan))] or [
        specify_variants(plan, arrays, {})
    ]


def folds_of(plan: Plan) -> int:
    data = next(iter(plan.configs.values())).data
    return data.folds if data.folds and data.fold is None else 0


def specify_variants(plan: Plan, arrays: Any, settings: dict[str, Any]) -> dict[str, RunSpec]:
    """Load each variant's data and code. A grid with no split to rank on gets a tenth of the training images."""
    specs, loaded = {}, list[RunSpec]()
    for name, config in plan.configs.items():
        config = changed(config, {"name": name.replace("/", " ")} | settings)
        loaded.append(specify(config, arrays, plan.file, loaded))
        if plan.is_grid and not loaded[-1].data.validation:
            size = min(max(len(loaded[-1].data.train.labels) // 10, 1), MAX_VALIDATION)
            loaded.append(specify(changed(config, {"data.validation_size": size}), arrays, plan.file, loaded))
        specs[name] = loaded[-1]
    return specs


def list_entries(plan: Plan, folds: list[dict[str, RunSpec]], folder: Location) -> list[Entry]:
    """List the runs seed by seed, so that an unfinished study still has pairs to compare."""
    existing, entries = collections.defaultdict(list), []
    for name in (folder / "runs").names():
        existing[name.rpartition("-")[0]].append(name)
    for seed in plan.seeds:
        for variant, spec in folds[seed % len(folds)].items():
            spec, stem = (
                spec.with_seed(seed),
                re.sub(r"[^\w=+-]+", "_", variant.replace(".", "_"))[:60] + f"-seed{seed}",
            )
            entries.append(
                Entry(variant, spec, "runs/" + find_folder(folder / "runs", stem, spec.record, existing[stem]))
            )
    return entries


def has_ended(run: RunFolder, has_callbacks: bool) -> bool:
    if summary := run.summary():
        return not has_callbacks and summary.get("stopped_by") != "callback"
    return bool(run.divergence())


def make_tasks(entries: list[Entry]) -> list[Task]:
    """Return each run's task, with one compilation for those that can share it.

    This refuses a variant that cannot train now, and not after the others have trained for an hour.
    """
    shared, tasks = dict[str, Task](), []
    for entry in entries:
        if (key := compilation_key(entry.spec.config)) not in shared:
            try:
                shared[key] = entry.spec.make_task()
                trace_steps(shared[key])
            except UserError as error:
                raise UserError(f"Variant {entry.variant}: {error}") from error
        tasks.append(shared[key].for_config(entry.spec.config))
    return tasks


def told_of(entry: Entry, callback: Callback) -> Callback:
    return lambda metrics: callback(metrics | {"variant": entry.variant, "seed": entry.spec.config.seed})


def describe_study(plan: Plan, entries: list[Entry], command: str) -> Manifest:
    return as_json(
        {
            "format_version": FORMAT_VERSION,
            "name": plan.name,
            "command": command,
            "grid": plan.is_grid,
            **({"folds": folds_of(plan)} if folds_of(plan) else {}),
            "variants": plan.changes,
            "runs": [{"variant": e.variant, "seed": e.spec.config.seed, "folder": e.folder} for e in entries],
        }
    )
