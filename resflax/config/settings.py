"""Every setting, its default and its check. docs/configs.md says what each one means."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from resflax.config.kinds import (
    BATCH_SIZE,
    CLASS_WEIGHTS,
    COUNT,
    EPOCHS,
    FLAG,
    FLIP,
    FRACTION,
    GROUPS,
    IMAGE_SIZE,
    NAME,
    NON_NEGATIVE,
    OPTIONS,
    PADDING,
    PATH,
    POSITIVE,
    PROJECTION,
    RANGE,
    SHARE,
    SUBJECTS,
    TEST,
    TEXT,
    Kind,
    Suggested,
    number,
    one_of,
    or_code,
    or_none,
    several,
    whole,
)
from resflax.config.user_code import is_code


class Setting(NamedTuple):
    default: Any
    kind: Kind
    identity: bool = True
    """Whether another value makes another run. Data and earlier weights count by fingerprint, and not by path."""
    architecture: bool = False
    """Whether trained weights bring their own value with them."""
    compiled: bool = True
    """Whether another value needs another compilation. If not, a study's runs share one."""


RESIDUAL: dict[str, Setting] = {
    "model.blocks": Setting(None, or_none(several(COUNT, 1)), architecture=True),
    "model.block": Setting("residual", or_code(one_of("residual", "bottleneck")), architecture=True),
    "model.shortcuts": Setting(True, FLAG, architecture=True),
    "model.stochastic_depth": Setting(0.0, FRACTION),
}
"""For the ResNet, ConvNeXt and ViT."""
RESNET: dict[str, Setting] = {
    "model.depth": Setting(20, or_none(COUNT), architecture=True),
    "model.order": Setting("original", one_of("original", "relu_norm", "preactivation"), architecture=True),
    "model.projection": Setting(False, PROJECTION, architecture=True),
    "model.projection_norm": Setting(False, FLAG, architecture=True),
    "model.stem": Setting("cifar", one_of("cifar", "imagenet", "deep"), architecture=True),
    "model.stem_stride": Setting(1, COUNT, architecture=True),
    "model.widen_factor": Setting(None, or_none(COUNT), architecture=True),
    "model.cardinality": Setting(1, COUNT, architecture=True),
    "model.base_width": Setting(64, COUNT, architecture=True),
    "model.squeeze_excite": Setting(None, or_none(COUNT), architecture=True),
    "model.zero_init": Setting(False, FLAG),
}
PATCHED: dict[str, Setting] = {
    "model.size": Setting(None, or_none(NAME), architecture=True),
    "model.patch_size": Setting(None, or_none(COUNT), architecture=True),
    "model.heads": Setting(None, or_none(COUNT), architecture=True),
    "model.layer_scale": Setting(None, or_none(NON_NEGATIVE), architecture=True),
}
"""For ConvNeXt and ViT, which both begin by cutting the image into patches."""
CNN: dict[str, Setting] = {
    "model.convs_per_stage": Setting(1, COUNT, architecture=True),
    "model.kernel": Setting(3, COUNT, architecture=True),
    "model.stride": Setting(1, COUNT, architecture=True),
    "model.padding": Setting("same", PADDING, architecture=True),
    "model.norm": Setting(False, FLAG, architecture=True),
    "model.pool": Setting("max", or_none(one_of("max", "avg")), architecture=True),
    "model.pool_window": Setting(2, COUNT, architecture=True),
    "model.pool_stride": Setting(None, or_none(COUNT), architecture=True),
    "model.pool_first": Setting(False, FLAG, architecture=True),
    "model.global_pool": Setting(None, or_none(one_of("max", "avg")), architecture=True),
    "model.hidden": Setting((), several(COUNT, 0), architecture=True),
}
OPTIMIZER: dict[str, Setting] = {
    "name": Setting("sgd", or_code(one_of("sgd", "adam", "adamw", "muon"))),
    "options": Setting({}, OPTIONS),
    "momentum": Setting(0.9, FRACTION),
    "weight_decay": Setting(0.0, NON_NEGATIVE),
}
GROUP = OPTIMIZER | {"rate_scale": Setting(1.0, NON_NEGATIVE), "until": Setting(1.0, SHARE)}
"""What an entry of `optimizer.groups` may hold."""
SETTINGS: dict[str, Setting] = {
    "name": Setting("run", NAME, identity=False, compiled=False),
    "seed": Setting(0, whole(0), compiled=False),
    "precision": Setting("auto", one_of("auto", "float32", "bfloat16")),
    "gradients": Setting("auto", one_of("auto", "manual", "autodiff")),
    "deterministic": Setting(False, FLAG, identity=False),
    "profile": Setting(False, FLAG, identity=False),
    "continue_from": Setting(None, or_none(PATH), identity=False),
    "init_from": Setting(None, or_none(PATH), identity=False),
    "data.source": Setting("sample", PATH, identity=False),
    "data.manual_dir": Setting(None, or_none(PATH), identity=False),
    "data.exclude": Setting((), several(PATH, 0), identity=False),
    "data.tables": Setting(True, FLAG, identity=False),
    **{
        f"data.{role}_column": Setting(None, or_none(TEXT), identity=False)
        for role in ("file", "label", "split", "subject")
    },
    "data.test": Setting(True, TEST, identity=False),
    "data.folds": Setting(None, or_none(whole(2, 1000)), identity=False),
    "data.fold": Setting(None, or_none(whole(0)), identity=False),
    "data.image_size": Setting(None, or_none(IMAGE_SIZE)),
    "data.fit": Setting(None, or_none(one_of("stretch", "pad", "crop", "imagenet")), identity=False),
    "data.range": Setting(None, or_none(RANGE), identity=False),
    "data.subjects": Setting(True, SUBJECTS, identity=False),
    "data.near_copies": Setting(True, FLAG, identity=False),
    "data.train_size": Setting(None, or_none(COUNT)),
    "data.test_size": Setting(None, or_none(COUNT)),
    "data.validation_size": Setting(0, whole(0)),
    "data.stream": Setting(None, or_none(FLAG), identity=False),
    "data.cache": Setting(True, FLAG),
    "augment.name": Setting(None, or_code()),
    "augment.options": Setting({}, OPTIONS),
    "augment.crop": Setting(0, whole(0)),
    "augment.resized_crop": Setting(None, or_none(SHARE)),
    "augment.reflect": Setting(False, FLAG),
    "augment.flip": Setting(False, FLIP),
    "augment.cutout": Setting(0, whole(0)),
    "augment.rotate": Setting(0.0, number("of degrees from 0 to 180", lambda x: 0 <= x <= 180)),
    "augment.zoom": Setting(0.0, FRACTION),
    "augment.brightness": Setting(0.0, FRACTION),
    "augment.contrast": Setting(0.0, FRACTION),
    "augment.saturation": Setting(0.0, FRACTION),
    "augment.mixup": Setting(0.0, NON_NEGATIVE),
    "augment.cutmix": Setting(0.0, NON_NEGATIVE),
    "test.mirror": Setting(False, FLAG),
    "test.shift": Setting(0, whole(0)),
    "test.margin": Setting(None, or_none(POSITIVE)),
    "test.preview": Setting(None, or_none(COUNT)),
    "model.name": Setting("resnet", or_code(one_of("resnet", "cnn", "convnext", "vit")), architecture=True),
    "model.options": Setting({}, OPTIONS, architecture=True),
    "model.widths": Setting((16, 32, 64), several(COUNT, 1), architecture=True),
    "model.input_norm": Setting("standardize", one_of("standardize", "scale", "batch_norm"), architecture=True),
    "model.whiten": Setting(False, FLAG, architecture=True),
    "model.init": Setting("he", one_of("he", "glorot", "identity", "tutorial"), architecture=True),
    "model.activation": Setting("relu", one_of("relu", "gelu", "silu", "tanh"), architecture=True),
    "model.conv_bias": Setting(False, FLAG, architecture=True),
    "model.dense_bias": Setting(True, FLAG, architecture=True),
    "model.patches": Setting(False, FLAG, architecture=True),
    "model.even_padding": Setting(False, FLAG, architecture=True),
    "model.normalization": Setting("batch", one_of("batch", "group", "layer", "none"), architecture=True),
    "model.norm_groups": Setting(32, COUNT, architecture=True),
    "model.norm_scale": Setting(True, FLAG, architecture=True),
    "model.norm_momentum": Setting(0.9, FRACTION),
    "model.norm_epsilon": Setting(1e-5, POSITIVE, architecture=True),
    "model.dropout": Setting(0.0, FRACTION),
    **RESIDUAL,
    **RESNET,
    **PATCHED,
    **CNN,
    "loss.name": Setting("cross_entropy", or_code(one_of("cross_entropy"))),
    "loss.options": Setting({}, OPTIONS),
    "loss.label_smoothing": Setting(0.0, FRACTION),
    "loss.class_weights": Setting(None, or_none(CLASS_WEIGHTS)),
    **{f"optimizer.{key}": setting for key, setting in OPTIMIZER.items()},
    "optimizer.learning_rate": Setting(0.1, POSITIVE, compiled=False),
    "optimizer.groups": Setting({}, GROUPS),
    "schedule.name": Setting("constant", or_code(one_of("constant", "step", "linear", "cosine", "one_cycle"))),
    "schedule.options": Setting({}, OPTIONS),
    "schedule.warmup": Setting(0.0, FRACTION),
    "schedule.milestones": Setting((0.5, 0.75), several(FRACTION, 1)),
    "schedule.factor": Setting(0.1, POSITIVE),
    "schedule.peak": Setting(0.25, number("between 0 and 1", lambda x: 0 < x < 1)),
    "train.epochs": Setting(10, whole(1, 1_000_000)),
    "train.patience": Setting(None, or_none(COUNT)),
    "train.objective": Setting(None, or_code()),
    "train.options": Setting({}, OPTIONS),
    "train.batch_size": Setting(Suggested(128), BATCH_SIZE),
    "train.accumulate": Setting(1, COUNT),
    "train.sync_statistics": Setting(True, FLAG),
    "train.average": Setting(0.0, FRACTION),
    "train.freeze": Setting(None, or_none(one_of("statistics", "body"))),
    "train.keep_head": Setting(False, FLAG),
    "train.scales": Setting((1.0,), several(SHARE, 1)),
    "train.hardest": Setting((1.0,), several(SHARE, 1)),
    "checkpoint.keep": Setting((), EPOCHS, identity=False, compiled=False),
    "checkpoint.every_seconds": Setting(60.0, NON_NEGATIVE, identity=False, compiled=False),
}


def defaults() -> dict[str, Any]:
    return {key: setting.default for key, setting in SETTINGS.items()}


def with_defaults(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's saved settings, with the default for each setting that has been added since."""
    return {key: saved.get(key, default) for key, default in defaults().items()}


def code_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's code in flat `settings`, by the setting that holds it."""
    found = {key: settings.get(key) for key, setting in SETTINGS.items() if setting.kind.takes_code}
    for pattern, group in settings.get("optimizer.groups", {}).items():
        found[f"optimizer.groups[{pattern}]"] = group.get("name")
    return {key: value for key, value in found.items() if is_code(value)}


def has_momentum(optimizer: Any) -> bool:
    """Return True if `optimizer.momentum` applies to this value of `optimizer.name`."""
    if callable(optimizer):
        return getattr(optimizer, "__module__", "").startswith("optax.") and getattr(optimizer, "__name__", "") == "sgd"
    return optimizer in ("sgd", "muon", "optax.sgd", "optax:sgd")
