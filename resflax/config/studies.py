"""What a study config describes: variants of one config, and seeds. Like the configs, it imports no JAX."""

import collections
import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from resflax.config.kinds import Kind, whole
from resflax.config.loading import SHIPPED, accepted, flatten, get_config, nest, overridden, parse, run_config_file
from resflax.config.user_code import name_of, with_labels
from resflax.errors import UserError

MAX_RUNS = 10_000
SEEDS = Kind(
    f"a count from 1 to {MAX_RUNS:,}, or a tuple of different seeds",
    lambda value: (
        0 < len(value) <= MAX_RUNS and all(map(whole(0).accepts, value)) and len(set(value)) == len(value)
        if isinstance(value, Sequence)
        else whole(1, MAX_RUNS).accepts(value)
    ),
    lambda value: tuple(map(int, value if isinstance(value, Sequence) else range(value))),
)


@dataclasses.dataclass
class Study:
    """Variants of the config `base`, to be compared over several seeds.

    Give `variants`, each a name and its changes to `base`, or a `grid` of values to combine.
    The first variant is the baseline. `seeds` is a count, or the seeds themselves.
    """

    base: str | ConfigDict
    variants: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: int | Sequence[int] = 3

    def changes(self) -> dict[str, dict[str, Any]]:
        """Return the settings that each variant changes, by the variant's name."""
        if bool(self.variants) == bool(self.grid):
            raise UserError("A study needs either `variants` or a `grid`, and not both.")
        if self.variants:
            if not isinstance(self.variants, Mapping) or not all(
                isinstance(v, Mapping) for v in self.variants.values()
            ):
                raise UserError(
                    "`variants` must be a dict such as {'plain': {'model.shortcuts': False}, 'residual': {}}."
                )
            return {str(name): dict(change) for name, change in self.variants.items()}
        if not isinstance(self.grid, Mapping):
            raise UserError("`grid` must be one dict, such as {'optimizer.learning_rate': [0.03, 0.1, 0.3]}.")
        for key, values in self.grid.items():
            if key in ("data.source", "data.train_size", "data.validation_size"):
                raise UserError(f"A grid over {key} would rank on different images. Compare these as `variants`.")
            if not isinstance(values, list | tuple | range) or not values:
                raise UserError(f"The grid's {key} is {values!r}, but must be a list of the values to try.")
        require_few(math.prod(map(len, self.grid.values())))
        endings = [key.rpartition(".")[2] for key in self.grid]
        labels = endings if len(set(endings)) == len(endings) else list(self.grid)
        names = itertools.product(*map(value_names, self.grid.values()))
        return {
            ", ".join(map("{}={}".format, labels, name)): dict(zip(self.grid, point, strict=True))
            for name, point in zip(names, itertools.product(*self.grid.values()), strict=True)
        }


def value_names(values: Sequence[Any]) -> list[str]:
    """Name the values on one axis of a grid. Objects that share a name, as closures do, are numbered."""
    names = [name_of(value) if callable(value) else str(with_labels(value)) for value in values]
    counts = collections.Counter(names)
    return [
        f"{name} {number}" if counts[name] > 1 and with_labels(value) != value else name
        for number, (name, value) in enumerate(zip(names, values, strict=True), 1)
    ]


@dataclasses.dataclass(frozen=True)
class Plan:
    """A study, checked, with the command line's overrides applied."""

    name: str
    configs: dict[str, ConfigDict]
    changes: dict[str, dict[str, Any]]
    seeds: tuple[int, ...]
    is_grid: bool
    overrides: dict[str, Any]
    """The command line's settings, which change every run."""
    file: Path | None = None


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in (SHIPPED / "studies").glob("*.py"))


def plan_study(source: Study | ConfigDict | str | os.PathLike[str], overrides: Mapping[str, str]) -> Plan:
    """Check a study, given as itself, by path or by its shipped name. A config with `data.folds` is one too.

    Among the `overrides`, `seeds` and `variants` change the study, and other keys its base.
    """
    if isinstance(source, ConfigDict) and source.data.folds:
        source = Study(source, {source.name: {}}, seeds=1)
    if not isinstance(source, Study | str | os.PathLike):
        raise UserError(f"Expected a resflax.Study, or the name or path of one, not a {type(source).__name__}.")
    path, study = (None, source) if isinstance(source, Study) else run_config_file(source, "studies/")
    if not isinstance(study, Study):
        raise UserError(f"{path} is not a study. Its get_config() must return a resflax.Study.")
    overrides, has_seeds = dict(overrides), "seeds" in overrides
    seeds = accepted("seeds", parse(overrides.pop("seeds")) if "seeds" in overrides else study.seeds, SEEDS)
    changes = chosen(study.changes(), overrides.pop("variants", None))
    require_few(len(changes) * len(seeds))
    varied = {key for change in changes.values() for key in change}
    if "seed" in varied | overrides.keys():
        raise UserError("A study sets each run's seed. Choose them with `seeds`: a count, or a tuple.")
    if clash := sorted(varied & overrides.keys()):
        raise UserError(f"The variants differ in {', '.join(clash)}, so it cannot be overridden. Edit the study.")
    if not isinstance(study.base, ConfigDict | str | os.PathLike):
        raise UserError(f"The study's base is {study.base!r}, but must be a config, or the name or path of one.")
    base = study.base if isinstance(study.base, ConfigDict) else get_config(study.base)
    configs = {}
    for variant, change in changes.items():
        try:
            configs[variant] = overridden(nest(flatten(base)), overrides, change)
        except UserError as error:
            raise UserError(f"Variant {variant}: {error}") from error
        flat = flatten(configs[variant])
        changes[variant] = with_labels({key: flat.get(key, value) for key, value in change.items()})
    if (
        len(folds := {(config.data.folds, config.data.fold) for config in configs.values()}) > 1
        and "data.fold" not in varied
    ):
        raise UserError("The variants differ in data.folds, so their runs would not pair up. Give all the same.")
    if any(not config.data.test for config in configs.values()):
        raise UserError("A study compares scores, and data.test=False leaves none. Train the final model by itself.")
    count = next((count for count, fold in folds if fold is None), None)
    if count and (seeds != tuple(range(len(seeds))) or (has_seeds and len(seeds) % count)):
        raise UserError(
            f"With data.folds={count}, seed n tests on fold n modulo {count}. Set `seeds` to a multiple of that."
        )
    seeds = tuple(range(-(-len(seeds) // count) * count)) if count else seeds
    name = path.stem if path else base.name if [*changes] == [base.name] else "study"
    return Plan(name, configs, changes, seeds, bool(study.grid), {k: parse(v) for k, v in overrides.items()}, path)


def require_few(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(f"A study can hold {MAX_RUNS:,} runs, and this one has {runs:,}. Use fewer variants or seeds.")


def chosen(changes: dict[str, dict[str, Any]], names: str | None) -> dict[str, dict[str, Any]]:
    wanted = list(changes) if names is None else [name.strip() for name in names.split(",")]
    if unknown := [name for name in wanted if name not in changes]:
        raise UserError(f"The study has no variant {unknown[0]}. It has {'; '.join(changes)}.")
    return {name: changes[name] for name in wanted}
