"""Turns configs into data and trainers, and keeps them for the next config that can use the same ones."""

import functools
from typing import Any

import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax import hardware
from resflax.analysis.wording import describe_data
from resflax.config.loading import flatten
from resflax.data.augment import augment
from resflax.data.dataset import Dataset, Split
from resflax.data.sources import load_dataset
from resflax.errors import UserError
from resflax.models.anatomy import list_layers
from resflax.models.build import build_network
from resflax.ops.rules import select_ops
from resflax.runs.display import say
from resflax.runs.finetuning import Pretrained
from resflax.runtime import hosts
from resflax.runtime.devices import Devices
from resflax.training.compiled import Trainer
from resflax.training.evaluation import views_of
from resflax.training.losses import build_loss, class_weights
from resflax.training.optimizers import build_optimizer
from resflax.training.schedules import rate_factor
from resflax.training.step import Recipe

NOT_COMPILED = ("name", "seed", "optimizer.learning_rate")


class Workbench:
    """Loads each data set and each set of trained weights once, and compiles each step once.

    `arrays`, which may be a whole `Dataset`, takes the place of every `data.source`.
    """

    def __init__(self, arrays: Any = None, devices: Devices | None = None) -> None:
        hardware.prepare_process()
        self.arrays, self.devices = arrays, devices or Devices()
        self._pretrained = functools.cache(Pretrained)
        self._data: dict[str, Dataset] = {}
        self._placed: dict[tuple[str, bool], dict[str, Split]] = {}
        self._trainers: dict[str, Trainer] = {}

    def pretrained(self, config: ConfigDict) -> Pretrained | None:
        return self._pretrained(config.init_from) if config.init_from else None

    def data(self, config: ConfigDict) -> Dataset:
        if isinstance(self.arrays, Dataset):
            return self.arrays
        key, pretrained = repr([config.data.to_dict(), config.init_from]), self.pretrained(config)
        if key not in self._data:
            wanted, seen = (pretrained.wanted, pretrained.seen) if pretrained else (None, [])
            self._data[key] = load_dataset(config.data, self.arrays, wanted, seen)
            for line in describe_data(self._data[key], config.loss.class_weights is None):
                say(line)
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
        device, pretrained = hardware.detect(config.precision, config.deterministic), self.pretrained(config)
        recipe = build_recipe(config, data, device, self.devices)
        return Trainer(
            recipe,
            device,
            data,
            self._place(data, recipe.streams),
            **{name: config.train[name] for name in ("batch_size", "epochs", "scales")},
            views=views_of(config.test.mirror, config.test.shift),
            preview=config.test.preview,
            trained=pretrained.arrays if pretrained else None,
        )

    def _place(self, data: Dataset, streams: bool) -> dict[str, Split]:
        if (key := (data.fingerprint, streams)) not in self._placed:
            put = self.devices.put
            self._placed[key] = {
                name: Split(x if streams else put(x), put(y)) for name, (x, y) in data.splits().items()
            }
        return self._placed[key]


def build_recipe(config: ConfigDict, data: Dataset, device: hardware.Hardware, devices: Devices) -> Recipe:
    ops, classes = select_ops(config.gradients, device.fastest), len(data.class_names)
    network = build_network(config.model, classes, ops, device.dtype)
    head = list_layers(network, data.image_shape, classes)[-1].name if config.init_from else ""
    is_large = sum(split.images.nbytes for split in data.splits().values()) > device.data_bytes
    return Recipe(
        network=network,
        exact_network=build_network(config.model, classes, device.exact_ops, jnp.float32),
        loss=build_loss(config.loss, ops, class_weights(config.loss.class_weights, data)),
        optimizer=build_optimizer(config.optimizer, only=head if config.train.freeze == "body" else ""),
        rate_factor=functools.partial(rate_factor, config.schedule),
        augment=functools.partial(augment, config.augment),
        devices=devices,
        mixup=config.augment.mixup,
        accumulate=config.train.accumulate,
        average=config.train.average,
        streams=bool(hosts.all_max(is_large if config.data.stream is None else config.data.stream)[0]),
        head=head,
        frozen_statistics=bool(config.train.freeze),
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
