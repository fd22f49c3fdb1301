"""`resflax train`: trains a config, or resumes it."""

import functools
import os
from contextlib import AbstractContextManager, nullcontext
from threading import Event
from typing import Any, NamedTuple

import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax import hardware
from resflax.config import checked, flatten, unread
from resflax.data.augment import augment
from resflax.data.dataset import Dataset
from resflax.data.sources import load_dataset
from resflax.errors import UserError
from resflax.models.build import build_network, count_parameters
from resflax.ops.rules import select_ops
from resflax.runs.checkpoints import Checkpoints, weights_sha256
from resflax.runs.folder import RunFolder, describe_run
from resflax.runs.metrics import MetricsWriter, Row, read_history
from resflax.training.display import Display, say
from resflax.training.loop import Loop
from resflax.training.losses import build_loss
from resflax.training.optimizers import build_optimizer
from resflax.training.profile import write_profile
from resflax.training.schedules import rate_factor
from resflax.training.signals import stop_on_signal
from resflax.training.steps import Recipe
from resflax.training.trainer import Trainer

Workdir = str | os.PathLike[str] | None


class Result(NamedTuple):
    summary: dict[str, Any]
    history: list[Row]


def train(config: ConfigDict, workdir: Workdir = None, data: Any = None) -> Result:
    """Train `config` in `workdir`, or resume it there, and return the summary and each epoch's metrics.

    `data` replaces `config.data.source` with arrays: `((x_train, y_train), (x_test, y_test))`, or a dict with
    those four names.
    """
    folder = run(config, workdir, data, nullcontext(Event()))
    return Result(folder.summary(), read_history(folder.path))


def main(config: ConfigDict, workdir: Workdir) -> None:
    """The command: like `train`, but it saves and stops on a signal, and prints the result."""
    folder = run(config, workdir, None, stop_on_signal())
    summary = folder.summary()
    print(
        f"Test accuracy {summary['test_accuracy']:.2%} on {summary['test_examples']:,} images"
        f" (epoch {summary['epoch']}, {summary['train_seconds']:,.1f} s of training,"
        f" {summary['images_per_second']:,.0f} images/s). Saved in {folder.path}"
    )


def run(config: ConfigDict, workdir: Workdir, arrays: Any, stopper: AbstractContextManager[Event]) -> RunFolder:
    """Bring the run to its end, unless the event that `stopper` gives is set first."""
    config = checked(config)
    hardware.prepare_process()
    data = load_dataset(config.data, arrays)
    require_fit(config, data)
    settings = flatten(config) | ({} if arrays is None else {"data.source": None})
    folder = RunFolder(workdir, describe_run(settings, data.class_names, data.image_shape, data.fingerprint()))
    if folder.finished:
        say(f"{folder.path} has already finished.")
        return folder

    device = hardware.detect(config.precision)
    recipe = build_recipe(config, len(data.class_names), device)
    parameters = count_parameters(recipe.network, data.image_shape, len(data.class_names))
    trainer = Trainer(recipe, device, data, seed=config.seed, rate=config.optimizer.learning_rate, **config.train)
    with folder.claim(), stopper as stop:
        announce(config, device, data, parameters, folder)
        with Checkpoints(folder.path) as checkpoints:
            loop = Loop(trainer, checkpoints, config.checkpoint.every_seconds, stop)
            if config.profile:
                write_profile(trainer, folder.path / "profile")
                say(f"Wrote a profile to {folder.path / 'profile'}")
            with MetricsWriter(folder.path) as metrics, Display(trainer.total_steps) as display:
                variables = loop.run(metrics, display)
            summary = loop.results(variables) | {
                "test_examples": len(data.test.labels),
                "parameters": parameters,
                "device": device.name,
                "precision": jnp.dtype(device.dtype).name,
                "weights_sha256": weights_sha256(variables),
            }
        folder.finish(summary)
    return folder


def build_recipe(config: ConfigDict, num_classes: int, device: hardware.Hardware) -> Recipe:
    ops = select_ops(config.gradients, device.fastest)
    return Recipe(
        network=build_network(config.model, num_classes, ops, device.dtype),
        loss=build_loss(config.loss, ops),
        optimizer=build_optimizer(config.optimizer),
        rate_factor=functools.partial(rate_factor, config.schedule),
        augment=functools.partial(augment, **config.augment),
    )


def require_fit(config: ConfigDict, data: Dataset) -> None:
    """Check the settings whose limits come from the data."""
    examples, side = len(data.train.labels), min(data.image_shape[:2])
    if config.train.batch_size > examples:
        raise UserError(
            f"train.batch_size is {config.train.batch_size:,}; lower it to the {examples:,} training images."
        )
    for name in ("crop", "cutout"):
        if config.augment[name] >= side:
            raise UserError(f"augment.{name} is {config.augment[name]}, but must be below the images' {side} pixels.")


def announce(config: ConfigDict, device: hardware.Hardware, data: Dataset, parameters: int, folder: RunFolder) -> None:
    sizes = ", ".join(f"{len(split.labels):,} {name}" for name, split in data.splits().items())
    say(
        f"{config.name} on {device.name} in {jnp.dtype(device.dtype).name}: {parameters:,} parameters; {sizes} images"
        f" of {'x'.join(map(str, data.image_shape))} in {len(data.class_names)} classes"
    )
    if warning := hardware.unused_gpu_warning():
        say(warning)
    if ignored := unread(config):
        say(f"These settings have no effect on this run: {', '.join(ignored)}.")
    say(f"{config.train.epochs} epochs at batch {config.train.batch_size}, saving to {folder.path}")
