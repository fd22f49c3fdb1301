"""Every setting, its default and its check. docs/configs.md says what each one means."""

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """The values that a setting accepts, and the one form in which they are kept."""

    description: str
    accepts: Callable[[Any], bool]
    canonical: Callable[[Any], Any] = lambda value: value


def whole(low: int, high: int = 2**31 - 1) -> Kind:
    def accepts(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high

    return Kind(f"a whole number from {low} to {high:,}", accepts, int)


def number(description: str, within: Callable[[float], bool]) -> Kind:
    def accepts(value: Any) -> bool:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return real and math.isfinite(value) and within(value)

    return Kind(f"a number {description}", accepts, float)


def one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(names)}", lambda value: isinstance(value, str) and value in names)


def is_import_path(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\w+(\.\w+)*[.:]\w+(\.\w+)*", value) is not None


def or_import_path(kind: Kind) -> Kind:
    description = f"{kind.description}, or an import path such as my_module:MyName"
    return Kind(description, lambda value: kind.accepts(value) or is_import_path(value))


def or_none(kind: Kind) -> Kind:
    return Kind(
        f"{kind.description}, or None",
        lambda value: value is None or kind.accepts(value),
        lambda value: None if value is None else kind.canonical(value),
    )


def several(kind: Kind, at_least: int) -> Kind:
    def items(value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, tuple | list) else (value,)

    return Kind(
        f"a tuple of {at_least} or more, each {kind.description}",
        lambda value: len(items(value)) >= at_least and all(map(kind.accepts, items(value))),
        lambda value: tuple(map(kind.canonical, items(value))),
    )


def is_plain(value: Any) -> bool:
    """Whether `value` can be recorded in a run folder."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float)


COUNT = whole(1)
POSITIVE = number("above 0", lambda x: x > 0)
NON_NEGATIVE = number("of 0 or more", lambda x: x >= 0)
FRACTION = number("from 0 to below 1", lambda x: 0 <= x < 1)
FLAG = Kind("True or False", lambda value: isinstance(value, bool))
PATH = Kind("a name or a path", lambda value: isinstance(value, str | os.PathLike) and value != "", os.fspath)
OPTIONS = Kind("a dict of numbers, text and tuples", lambda value: isinstance(value, dict) and is_plain(value), dict)
FLIP = Kind("True, False or alternate", lambda value: FLAG.accepts(value) or one_of("alternate").accepts(value))
CLASS_WEIGHTS = Kind(
    "balanced, or a dict from class names to weights above 0, such as {'cat': 3}",
    lambda value: (
        one_of("balanced").accepts(value) or (OPTIONS.accepts(value) and all(map(POSITIVE.accepts, value.values())))
    ),
)
PADDING = Kind(
    "same, valid or a number of pixels",
    lambda value: one_of("same", "valid").accepts(value) or whole(0).accepts(value),
)

RESNET: dict[str, tuple[Any, Kind]] = {
    "model.depth": (20, or_none(COUNT)),
    "model.blocks": (None, or_none(several(COUNT, 1))),
    "model.block": ("residual", or_import_path(one_of("residual", "bottleneck"))),
    "model.order": ("original", one_of("original", "relu_norm", "preactivation")),
    "model.shortcuts": (True, FLAG),
    "model.projection": (False, FLAG),
    "model.projection_norm": (False, FLAG),
    "model.stem": ("cifar", one_of("cifar", "imagenet")),
    "model.stem_stride": (1, COUNT),
}
CNN: dict[str, tuple[Any, Kind]] = {
    "model.convs_per_stage": (1, COUNT),
    "model.kernel": (3, COUNT),
    "model.stride": (1, COUNT),
    "model.padding": ("same", PADDING),
    "model.norm": (False, FLAG),
    "model.pool": ("max", or_none(one_of("max", "avg"))),
    "model.pool_window": (2, COUNT),
    "model.pool_stride": (None, or_none(COUNT)),
    "model.pool_first": (False, FLAG),
    "model.global_pool": (None, or_none(one_of("max", "avg"))),
    "model.hidden": ((), several(COUNT, 0)),
}
OPTIMIZER: dict[str, tuple[Any, Kind]] = {
    "name": ("sgd", or_import_path(one_of("sgd", "adam", "adamw", "muon"))),
    "options": ({}, OPTIONS),
    "momentum": (0.9, FRACTION),
    "weight_decay": (0.0, NON_NEGATIVE),
}
WITH_MOMENTUM = ("sgd", "muon", "optax.sgd", "optax:sgd")
GROUP = OPTIMIZER | {"rate_scale": (1.0, NON_NEGATIVE)}
"""What an entry of `optimizer.groups` may hold."""
GROUPS = Kind(
    "a dict from patterns to dicts of settings, such as {'*.bias': {'weight_decay': 0}}",
    lambda value: OPTIONS.accepts(value) and all(isinstance(group, dict) for group in value.values()),
    # A run's identity ignores the order of a dict's keys, so the result must too.
    lambda value: dict(sorted(value.items())),
)
SETTINGS: dict[str, tuple[Any, Kind]] = {
    "name": ("run", Kind("text with no slash", lambda value: isinstance(value, str) and "/" not in value)),
    "seed": (0, whole(0)),
    "precision": ("auto", one_of("auto", "float32", "bfloat16")),
    "gradients": ("auto", one_of("auto", "manual", "autodiff")),
    "deterministic": (False, FLAG),
    "profile": (False, FLAG),
    "continue_from": (None, or_none(PATH)),
    "init_from": (None, or_none(PATH)),
    "data.source": ("sample", PATH),
    "data.manual_dir": (None, or_none(PATH)),
    "data.image_size": (None, or_none(COUNT)),
    "data.train_size": (None, or_none(COUNT)),
    "data.test_size": (None, or_none(COUNT)),
    "data.validation_size": (0, whole(0)),
    "data.stream": (None, or_none(FLAG)),
    "augment.crop": (0, whole(0)),
    "augment.reflect": (False, FLAG),
    "augment.flip": (False, FLIP),
    "augment.cutout": (0, whole(0)),
    "augment.rotate": (0.0, number("of degrees from 0 to 180", lambda x: 0 <= x <= 180)),
    "augment.zoom": (0.0, FRACTION),
    "augment.brightness": (0.0, FRACTION),
    "augment.contrast": (0.0, FRACTION),
    "augment.saturation": (0.0, FRACTION),
    "augment.mixup": (0.0, NON_NEGATIVE),
    "test.mirror": (False, FLAG),
    "test.shift": (0, whole(0)),
    "test.preview": (None, or_none(COUNT)),
    "model.name": ("resnet", or_import_path(one_of("resnet", "cnn"))),
    "model.options": ({}, OPTIONS),
    "model.widths": ((16, 32, 64), several(COUNT, 1)),
    "model.input_norm": ("standardize", one_of("standardize", "scale", "batch_norm")),
    "model.whiten": (False, FLAG),
    "model.init": ("he", one_of("he", "glorot", "identity", "tutorial")),
    "model.activation": ("relu", one_of("relu", "gelu", "silu", "tanh")),
    "model.conv_bias": (False, FLAG),
    "model.dense_bias": (True, FLAG),
    "model.patches": (False, FLAG),
    "model.even_padding": (False, FLAG),
    "model.norm_scale": (True, FLAG),
    "model.norm_momentum": (0.9, FRACTION),
    "model.norm_epsilon": (1e-5, POSITIVE),
    "model.dropout": (0.0, FRACTION),
    **RESNET,
    **CNN,
    "loss.name": ("cross_entropy", or_import_path(one_of("cross_entropy"))),
    "loss.options": ({}, OPTIONS),
    "loss.label_smoothing": (0.0, FRACTION),
    "loss.class_weights": (None, or_none(CLASS_WEIGHTS)),
    **{f"optimizer.{key}": setting for key, setting in OPTIMIZER.items()},
    "optimizer.learning_rate": (0.1, POSITIVE),
    "optimizer.groups": ({}, GROUPS),
    "schedule.name": ("constant", one_of("constant", "step", "linear", "cosine", "one_cycle")),
    "schedule.warmup": (0.0, FRACTION),
    "schedule.milestones": ((0.5, 0.75), several(FRACTION, 1)),
    "schedule.factor": (0.1, POSITIVE),
    "schedule.peak": (0.25, number("between 0 and 1", lambda x: 0 < x < 1)),
    "train.epochs": (10, COUNT),
    "train.batch_size": (128, COUNT),
    "train.accumulate": (1, COUNT),
    "train.average": (0.0, FRACTION),
    "train.freeze": (None, or_none(one_of("statistics", "body"))),
    "train.scales": ((1.0,), several(number("above 0 and up to 1", lambda x: 0 < x <= 1), 1)),
    "checkpoint.every_seconds": (60.0, NON_NEGATIVE),
}

NOT_IDENTITY = (
    "name",
    "deterministic",
    "profile",
    "continue_from",
    "init_from",
    "data.source",
    "data.manual_dir",
    "data.stream",
    "checkpoint.every_seconds",
)
"""Settings that are no part of a run's identity. Data and earlier weights count by fingerprint, wherever they lie."""

ARCHITECTURE = tuple(
    key for key in SETTINGS if key.startswith("model.") and key not in ("model.dropout", "model.norm_momentum")
)
"""Settings that trained weights bring with them."""


def with_defaults(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A run's saved settings, with the default for each that has been added since."""
    return {key: saved.get(key, default) for key, (default, _) in SETTINGS.items()}
