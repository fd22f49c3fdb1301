"""Finds, overrides and checks configs. Like the configs themselves, it imports no JAX."""

import ast
import copy
import difflib
import functools
import json
import os
import runpy
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from resflax.config import settings
from resflax.config.kinds import Kind, Suggested
from resflax.config.settings import SETTINGS
from resflax.config.user_code import is_code, with_labels
from resflax.errors import UserError, users_frame

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
"""Inside the package in a wheel, and beside it in a clone."""


def default_config() -> ConfigDict:
    """Return a config with every setting at its default. Assigning to a key that does not exist is an error."""
    return nest(copy.deepcopy(settings.defaults()))


def nest(flat: dict[str, Any]) -> ConfigDict:
    config = ConfigDict(type_safe=False, convert_dict=False)
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=False, convert_dict=False)
        (config[section] if section else config)[name] = value
    return config.lock()


def flatten(config: ConfigDict) -> dict[str, Any]:
    """Return the settings by their dotted names."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            flat |= {f"{key}.{name}": item for name, item in value.to_dict().items()}
        else:
            flat[key] = value
    return flat


def changed(config: ConfigDict, settings: Mapping[str, Any]) -> ConfigDict:
    """Return a copy of `config` with these values, by their dotted names."""
    return nest(flatten(config) | dict(settings))


def as_json(value: Any) -> Any:
    """Return `value` as it would be read back from a JSON file: tuples become lists, and objects their labels."""
    return json.loads(json.dumps(with_labels(value)))


def saved_config(saved: Mapping[str, Any]) -> ConfigDict:
    """Turn the settings in a run folder or a weights file back into a config. This imports nothing that they name."""
    flat = settings.with_defaults(saved)
    return checked(nest(flat | {"data.source": flat["data.source"] or "arrays"}))


def shipped_configs() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.py"))


def get_config(name: str | os.PathLike[str] = "quickstart") -> ConfigDict:
    """Load a config file, or a shipped config by name."""
    path, config = run_config_file(name)
    if type(config).__name__ == "Study":
        raise UserError(f"{path} is a study. Run it with `resflax study` or resflax.run_study.")
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} must define get_config(), returning a changed resflax.default_config().")
    config.name = path.stem
    if path.resolve().parent == SHIPPED.resolve():
        config.train.batch_size = Suggested(config.train.batch_size)
    return config


def run_config_file(name: str | os.PathLike[str], within: str = "") -> tuple[Path, Any]:
    """Find a file, by its path or among those shipped in the folder `within`, and call its `get_config`."""
    path, shipped = Path(name).expanduser(), sorted(path.stem for path in SHIPPED.glob(f"{within}*.py"))
    if path.is_file():
        allow_imports_from(path.parent)
    elif path.stem in shipped and path.as_posix() in (path.stem, f"configs/{within}{path.stem}.py"):
        path = SHIPPED / f"{within}{path.stem}.py"
    else:
        kind = "study" if within else "config"
        raise UserError(f"There is no {kind} {name}. Give a file's path, or one of {', '.join(shipped)}.")
    try:
        return path, runpy.run_path(str(path)).get("get_config", lambda: None)()
    except Exception as error:
        frame = users_frame(error)
        where = f" at {Path(frame.filename).name}:{frame.lineno}" if frame else ""
        raise UserError(f"The config {path} failed{where}: {' '.join(str(error).split())}") from error


def allow_imports_from(folder: Path) -> None:
    """Let import paths name the modules in `folder`."""
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))


def override(config: ConfigDict, key: str, value: Any, text: str | None = None) -> None:
    """Change a setting, or one entry of an `options` dict. `text` is the value as it was typed, if it was."""
    setting, in_options, option = key.partition(".options.")
    setting += ".options" if in_options else ""
    require_known([setting])
    *sections, name = setting.split(".")
    section, kind = functools.reduce(getattr, sections, config), SETTINGS[setting].kind
    if in_options:
        section[name] = {**section[name], option: value}
    else:
        # A file may be called 2024.
        section[name] = text if text and not kind.accepts(value) and kind.accepts(text) else value


def parse(text: str) -> Any:
    """Read `text` as a Python literal, or return it unchanged if it is not one."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return text


def require_known(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in SETTINGS:
            same_name = [known for known in SETTINGS if known.split(".")[-1] == key.split(".")[-1]]
            close = same_name or difflib.get_close_matches(key, SETTINGS, n=1)
            hint = f"Did you mean {' or '.join(close)}?" if close else "`resflax --help` lists them."
            raise UserError(f"There is no setting {key}. {hint}")


def checked(config: ConfigDict) -> ConfigDict:
    """Return a complete copy of `config` with each value in its canonical form, or say what is wrong with it."""
    if not isinstance(config, ConfigDict):
        raise UserError(f"Expected a config from resflax.get_config(), not a {type(config).__name__}.")
    flat = flatten(default_config()) | flatten(config)
    require_known(flat)
    for key, value in flat.items():
        flat[key] = accepted(key, value, SETTINGS[key].kind)
    config = nest(flat)
    for pattern, group in config.optimizer.groups.items():
        for key, value in group.items():
            if key not in settings.GROUP:
                raise UserError(f"optimizer.groups: {pattern} sets {key}. Choose from {', '.join(settings.GROUP)}.")
            accepted(f"optimizer.groups: {key} of {pattern}", value, settings.GROUP[key].kind)
        if "momentum" in group and not settings.has_momentum(group.get("name", config.optimizer.name)):
            raise UserError(f"optimizer.groups: the momentum of {pattern} only applies to sgd or muon. Leave it out.")
    if config.checkpoint.keep != "all" and max(config.checkpoint.keep, default=0) > config.train.epochs:
        raise UserError(
            f"checkpoint.keep has epoch {max(config.checkpoint.keep)}, but train.epochs is {config.train.epochs}."
        )
    if config.train.freeze and not config.init_from:
        raise UserError(
            f"train.freeze={config.train.freeze} needs trained weights in init_from."
            " To train from scratch, set it to None, or use a config such as resnet18."
        )
    if config.data.fold is not None and config.data.fold >= (config.data.folds or 0):
        raise UserError(f"data.fold is {config.data.fold}, but counts from 0 and must be below data.folds.")
    if config.data.folds and config.data.test is not True:
        raise UserError("data.folds chooses the test images, so leave data.test out.")
    if config.train.keep_head and not config.init_from:
        raise UserError("train.keep_head needs trained weights in init_from.")
    if config.model.name == "resnet":
        blocks_per_stage(config.model)
        if config.model.zero_init and not config.model.shortcuts:
            raise UserError("With no shortcuts, model.zero_init would let nothing through. Set it to False.")
        if config.model.projection == "activated" and config.model.order != "preactivation":
            raise UserError("model.projection=activated needs model.order=preactivation.")
        pads = not is_code(config.model.block) and config.model.shortcuts and not config.model.projection
        if pads and sorted(config.model.widths) != list(config.model.widths):
            raise UserError("model.widths narrows, which a padded shortcut cannot do. Set model.projection=True.")
    return config


def accepted(name: str, value: Any, kind: Kind) -> Any:
    if not kind.accepts(value):
        raise UserError(f"{name} is {value!r}, but must be {kind.description}.")
    return kind.canonical(value)


def overridden(config: ConfigDict, typed: Mapping[str, str], values: Mapping[str, Any] | None = None) -> ConfigDict:
    """Apply overrides, as text or as values, and check the result. One that would have no effect is refused."""
    for key, text in typed.items():
        override(config, key, parse(text), text)
    for key, value in (values or {}).items():
        override(config, key, value)
    config = checked(config)
    for setting, reader in unread(config).items():
        if any(key == setting or key.startswith(f"{setting}.") for key in [*typed, *(values or {})]):
            raise UserError(
                f"{setting} only applies to {reader}, so it would have no effect. Leave it out, or choose that too."
            )
    return config


def unread(config: ConfigDict) -> dict[str, str]:
    """Return the changed settings that nothing in this config reads, each with what it would apply to."""
    flat, own = flatten(config), is_code
    model, block, schedule = config.model.name, config.model.block, config.schedule.name
    optimizers = [config.optimizer.name, *(group.get("name") for group in config.optimizer.groups.values())]
    is_patched, normalization = model in ("convnext", "vit"), config.model.normalization
    choices = "init activation conv_bias dense_bias patches even_padding normalization norm_groups norm_epsilon".split()
    readers = [
        (["model.norm_groups"], normalization == "group", "model.normalization=group"),
        (
            ["model.norm_momentum"],
            config.model.input_norm == "batch_norm" or (normalization == "batch" and not is_patched),
            "batch normalisation",
        ),
        (["model.normalization"], model != "cnn" or config.model.norm, "model.norm=True"),
        ([f"model.{name}" for name in choices], not is_patched, "models other than ConvNeXt and ViT"),
        (["model.cardinality", "model.base_width"], block != "residual", "model.block=bottleneck"),
        (["model.stochastic_depth"], config.model.shortcuts, "model.shortcuts=True"),
        (["model.block"], own(block) or not is_patched, "model.name=resnet, or a block of your own"),
        (["model.widths", "model.blocks", "model.heads"], not (is_patched and config.model.size), "model.size=None"),
        (["model.heads"], model == "vit", "model.name=vit"),
        (settings.PATCHED, is_patched, "model.name=convnext or vit"),
        (settings.RESIDUAL, is_patched or model == "resnet", "model.name=resnet, convnext or vit"),
        (["model.stem_stride"], config.model.stem == "cifar", "model.stem=cifar"),
        (["model.projection_norm"], config.model.projection, "model.projection=True"),
        (settings.RESNET, model == "resnet", "model.name=resnet"),
        (["model.pool_window", "model.pool_stride", "model.pool_first"], config.model.pool is not None, "a model.pool"),
        (settings.CNN, model == "cnn", "model.name=cnn"),
        (["model.widths", "model.dropout"], not own(model), "the built-in models"),
        (["model.options"], own(model) or (model != "cnn" and own(block)), "a model or block of your own"),
        (["model.dropout", "model.stochastic_depth"], not config.train.freeze, "train.freeze=None"),
        (["train.options"], own(config.train.objective), "a train.objective"),
        (["augment.options"], own(config.augment.name), "an augment.name"),
        (["schedule.options"], own(schedule), "a schedule of your own"),
        (["loss.options"], own(config.loss.name), "a loss of your own"),
        (
            ["optimizer.momentum"],
            any(map(settings.has_momentum, optimizers)),
            "optimizer.name=sgd or muon",
        ),
        (["augment.reflect"], any(flat[f"augment.{key}"] for key in ("crop", "rotate", "zoom")), "an augment.crop"),
        (["schedule.milestones", "schedule.factor"], schedule == "step", "schedule.name=step"),
        (["schedule.peak"], schedule == "one_cycle", "schedule.name=one_cycle"),
    ]
    return {
        key: reader for keys, read, reader in readers for key in keys if not read and flat[key] != SETTINGS[key].default
    }


def blocks_per_stage(model: ConfigDict) -> tuple[int, ...]:
    """Return a ResNet's block counts, from `model.blocks` or `model.depth`."""
    stages = len(model.widths)
    if (model.depth is None) == (model.blocks is None):
        raise UserError("Set exactly one of model.depth and model.blocks, and the other to None.")
    if model.blocks is not None:
        if len(model.blocks) != stages:
            raise UserError(f"model.blocks has {len(model.blocks)} stages, but model.widths has {stages}.")
        return model.blocks
    layers = stages * (3 if model.block == "bottleneck" else 2)
    others = 4 if model.widen_factor else 2  # The wide ResNets' paper counts two more.
    count, remainder = divmod(model.depth - others, layers)
    if remainder or count < 1:
        examples = ", ".join(str(layers * n + others) for n in range(1, 5))
        raise UserError(
            f"model.depth is {model.depth}, but {stages} stages need {layers}n+{others} layers: {examples}..."
        )
    return (count,) * stages
