"""A task: everything that stays the same from the first step of a run to the last."""

import dataclasses
import functools
import json
import math
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, Concatenate, Self

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from resflax import hardware
from resflax.config.loading import changed, flatten
from resflax.config.settings import SETTINGS
from resflax.data.dataset import Dataset, Split
from resflax.data.files.undecoded import Undecoded
from resflax.errors import UserError
from resflax.models.anatomy import Layer, list_layers
from resflax.models.build import build_network
from resflax.models.network import Network
from resflax.models.pretrained.transfer import Start
from resflax.ops.rules import select_ops
from resflax.runtime import hosts
from resflax.runtime.devices import Devices
from resflax.training.augmentation import Augmentation, build_augmentation
from resflax.training.evaluation import Evaluator, eval_batch_size, views_of
from resflax.training.losses import build_loss, class_weights
from resflax.training.objective import Objective, build_objective
from resflax.training.optimizers import OptimizerAt, build_optimizer, frozen_among, is_scale_free
from resflax.training.phases import Phase, phase_of
from resflax.training.schedules import Schedule, build_schedule
from resflax.training.state import Hyper


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A config and its data, built into the functions that a step calls."""

    config: ConfigDict
    data: Dataset
    hardware: hardware.Hardware
    devices: Devices
    network: Network
    layers: list[Layer]
    objective: Objective
    augment: Augmentation
    optimizer: OptimizerAt
    schedule: Schedule
    evaluator: Evaluator
    """For final scores: in float32, and with any test-time augmentation."""
    quick_evaluator: Evaluator
    """For the scores between epochs: in the training precision, on one view."""
    streams: bool
    """Whether the images are too many for the devices, and stay on the host."""
    pretrained: Start | None
    only_trained_layer: str
    """The head's name if the body is frozen, and otherwise empty."""
    steps_per_epoch: int
    total_steps: int
    phase: Phase = Phase()  # noqa: RUF009
    """What a step is traced for. By default, whole batches at full size."""
    compiled: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """What `per_task` keeps."""

    def for_config(self, config: ConfigDict) -> Self:
        """Return the task of a config with the same `compilation_key`. It shares this one's compiled programs."""
        return dataclasses.replace(self, config=config)

    @functools.cached_property
    def hyper(self) -> Hyper:
        seed, rate = np.int32(self.config.seed), np.float32(self.config.optimizer.learning_rate)
        return Hyper(*self.devices.put((seed, rate, np.int32(self.total_steps))))

    @property
    def splits(self) -> Mapping[str, Any]:
        """The data on the devices, but for images that stream. Tasks with the same data share one copy."""
        copies, key, put = (
            _on_devices.setdefault(self.data, {}),
            (self.devices.replicated, self.streams),
            self.devices.put,
        )
        if key not in copies:
            copies[key] = {
                name: Split(x if self.streams else put(x), put(y)) for name, (x, y) in self.data.splits().items()
            }
        return copies[key]

    def phase_at(self, step: int) -> Phase:
        return phase_of(self.config, step // self.steps_per_epoch)

    def phases(self) -> list[Phase]:
        """Return the phase of each epoch."""
        return [phase_of(self.config, epoch) for epoch in range(self.config.train.epochs)]

    def during(self, phase: Phase) -> Self:
        return dataclasses.replace(self, phase=phase)

    def frozen(self, names: Collection[str]) -> set[str]:
        """Return those of all the parameters' `names` that do not train in this phase."""
        return frozen_among(names, self.config.optimizer, self.only_trained_layer, self.phase.ended)

    @property
    def part_size(self) -> int:
        """The examples that each call of the step is offered: a batch or, with gradient accumulation, a part of one."""
        return self.config.train.batch_size // self.config.train.accumulate

    @property
    def trained_per_part(self) -> int:
        """How many of those it trains on in this phase. Every device takes as many as the others."""
        return self.devices.count * math.ceil(round(self.phase.hardest * self.part_size / self.devices.count, 6))

    def examples_in(self, epoch: int) -> int:
        """Count the examples that are trained on in `epoch`."""
        parts = self.steps_per_epoch * self.config.train.accumulate
        return parts * self.during(phase_of(self.config, epoch)).trained_per_part


_on_devices: weakref.WeakKeyDictionary[Dataset, dict[Any, Any]] = weakref.WeakKeyDictionary()


def per_task[**P, T](function: Callable[Concatenate[Task, P], T]) -> Callable[Concatenate[Task, P], T]:
    """Decorate a function that traces or compiles, so that it does so once for each task and each set of arguments."""

    @functools.wraps(function)
    def cached(task: Task, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (function, args)) not in task.compiled:
            task.compiled[key] = function(task, *args, **kwargs)
        return task.compiled[key]

    return cached


def compilation_key(config: ConfigDict) -> str:
    """Return text that two configs share if one task can serve both."""
    return json.dumps({key: value for key, value in flatten(config).items() if SETTINGS[key].compiled}, default=id)


def make_task(
    config: ConfigDict,
    data: Dataset,
    pretrained: Start | None = None,
    device: hardware.Hardware | None = None,
    devices: Devices | None = None,
) -> Task:
    """Build the task of a checked config, on this machine's hardware and all its devices unless those are given."""
    device, devices = device or hardware.detect(config.precision, config.deterministic), devices or Devices()
    train, classes = config.train, len(data.class_names)
    require_fit(config, data)
    require_even_shares(train, devices.count)
    steps_per_epoch = len(data.train.labels) // train.batch_size
    total_steps = train.epochs * steps_per_epoch

    ops = select_ops(config.gradients, device.fastest)
    ops = ops if train.sync_statistics else ops.with_statistics_by_share(devices.count)
    network = build_network(config.model, classes, ops, device.dtype)
    layers = list_layers(network, data.image_shape, classes)
    only = layers[-1].name if train.freeze == "body" else ""
    loss = build_loss(config.loss, ops, class_weights(config.loss.class_weights, data))
    offered = dict(
        loss=loss, ops=ops, label_smoothing=config.loss.label_smoothing, num_classes=classes, total_steps=total_steps
    )

    views = views_of(config.test.mirror, config.test.shift)
    size = eval_batch_size(device, data.image_shape, train.batch_size // train.accumulate // devices.count)
    evaluator = Evaluator(
        build_network(config.model, classes, device.exact_ops, jnp.float32),
        device,
        devices,
        size,
        views,
        config.test.margin,
    )
    is_quick = jnp.dtype(device.dtype) == jnp.float32 and len(views) == 1
    is_large = sum(split.images.nbytes for split in data.splits().values()) > device.data_bytes
    is_undecoded = isinstance(data.train.images, Undecoded)
    if is_undecoded and config.data.stream is False:
        raise UserError("With data.cache=False the images must stream. Leave data.stream out.")
    # Undecoded images are cropped as they are read, from the whole picture.
    on_device = changed(config, {"augment.resized_crop": None} if is_undecoded else {}).augment
    return Task(
        config=config,
        data=data,
        hardware=device,
        devices=devices,
        network=network,
        layers=layers,
        objective=build_objective(train, offered),
        augment=build_augmentation(on_device, classes, steps_per_epoch, total_steps),
        optimizer=build_optimizer(config.optimizer, only, is_scale_free(config.model), device.muon_by_gram),
        schedule=build_schedule(config.schedule, total_steps),
        evaluator=evaluator,
        quick_evaluator=evaluator if is_quick else Evaluator(network, device, devices, size),
        streams=is_undecoded or bool(hosts.all_max(is_large if config.data.stream is None else config.data.stream)[0]),
        pretrained=pretrained,
        only_trained_layer=only,
        steps_per_epoch=steps_per_epoch,
        total_steps=total_steps,
    )


def require_fit(config: ConfigDict, data: Dataset) -> None:
    """Check the settings whose limits come from the data."""
    examples, side, flat = len(data.train.labels), min(data.image_shape[:2]), flatten(config)
    if config.train.batch_size > examples:
        raise UserError(
            f"train.batch_size is {config.train.batch_size:,}; lower it to the {examples:,} training images."
        )
    if config.train.epochs * (examples // config.train.batch_size) >= 2**31:
        raise UserError(f"This run would take over {2**31 - 1:,} steps. Lower train.epochs.")
    if config.train.patience and not data.validation:
        raise UserError(
            "train.patience needs a validation split, since the test set must choose nothing. Set data.validation_size."
        )
    for key in ("augment.crop", "augment.cutout", "test.shift"):
        if flat[key] >= side:
            raise UserError(f"{key} is {flat[key]}, but must be below the images' {side} pixels.")


def require_even_shares(train: ConfigDict, devices: int) -> None:
    shares = devices * train.accumulate
    if train.batch_size % shares:
        among = [f"{devices} devices"] * (devices > 1) + [f"train.accumulate's {train.accumulate} parts"] * (
            shares > devices
        )
        below = train.batch_size - train.batch_size % shares
        sizes = " or ".join(str(size) for size in (below, below + shares) if size)
        raise UserError(
            f"train.batch_size is {train.batch_size}, which does not divide among {' and '.join(among)}."
            f" Set it to {sizes}{', or use fewer devices' * (devices > 1)}."
        )
