"""Turns configs into data and trainers, and keeps them for the next config that can use the same ones."""

import functools
from typing import Any

from ml_collections import ConfigDict

from resflax import hardware
from resflax.config import flatten
from resflax.data.augment import augment
from resflax.data.dataset import Dataset, Split
from resflax.data.sources import load_dataset
from resflax.errors import UserError
from resflax.models.build import build_network
from resflax.ops.rules import select_ops
from resflax.training.devices import Devices
from resflax.training.losses import build_loss
from resflax.training.optimizers import build_optimizer
from resflax.training.schedules import rate_factor
from resflax.training.scoring import extra_views
from resflax.training.steps import Recipe
from resflax.training.trainer import Trainer

NOT_COMPILED = ("name", "seed", "optimizer.learning_rate")


class Workbench:
    """Loads each data set once and compiles each step once. `arrays` takes the place of every `data.source`."""

    def __init__(self, arrays: Any = None, devices: Devices | None = None) -> None:
        hardware.prepare_process()
        self.arrays, self.devices = arrays, devices or Devices()
        self._data: dict[str, Dataset] = {}
        self._placed: dict[str, dict[str, Split]] = {}
        self._trainers: dict[str, Trainer] = {}

    def data(self, config: ConfigDict) -> Dataset:
        key = repr(config.data.to_dict())
        if key not in self._data:
            self._data[key] = load_dataset(config.data, self.arrays)
        return self._data[key]

    def trainer(self, config: ConfigDict) -> Trainer:
        """This refuses a config that cannot train, and compiles no step yet."""
        key = repr({name: value for name, value in flatten(config).items() if name not in NOT_COMPILED})
        if key not in self._trainers:
            self._trainers[key] = self._build(config, self.data(config))
        return self._trainers[key].at(config.seed, config.optimizer.learning_rate)

    def _build(self, config: ConfigDict, data: Dataset) -> Trainer:
        require_fit(config, data)
        require_even_shares(config.train, self.devices.count)
        device = hardware.detect(config.precision, config.deterministic)
        recipe = build_recipe(config, len(data.class_names), device, self.devices)
        if data.fingerprint not in self._placed:
            self._placed[data.fingerprint] = self.devices.put(data.splits())
        length = {name: config.train[name] for name in ("batch_size", "epochs", "scales")}
        return Trainer(recipe, device, data, self._placed[data.fingerprint], views=extra_views(**config.test), **length)


def build_recipe(config: ConfigDict, num_classes: int, device: hardware.Hardware, devices: Devices) -> Recipe:
    ops = select_ops(config.gradients, device.fastest)
    return Recipe(
        network=build_network(config.model, num_classes, ops, device.dtype),
        loss=build_loss(config.loss, ops),
        optimizer=build_optimizer(config.optimizer),
        rate_factor=functools.partial(rate_factor, config.schedule),
        augment=functools.partial(augment, config.augment),
        devices=devices,
        mixup=config.augment.mixup,
        accumulate=config.train.accumulate,
        average=config.train.average,
    )


def require_fit(config: ConfigDict, data: Dataset) -> None:
    """Check the settings whose limits come from the data."""
    examples, side, flat = len(data.train.labels), min(data.image_shape[:2]), flatten(config)
    if config.train.batch_size > examples:
        raise UserError(
            f"train.batch_size is {config.train.batch_size:,}; lower it to the {examples:,} training images."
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
