"""The few functions that a training loop of your own needs. They are the ones that `train` is built from."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from resflax.config.loading import checked, flatten
from resflax.data.batch import Batch
from resflax.errors import UserError
from resflax.inference.classifier import Classifier
from resflax.models.network import Variables
from resflax.models.weights import Weights, by_name
from resflax.runs.spec import specify
from resflax.runtime.devices import on_host
from resflax.training import step
from resflax.training.batches import chunk_shapes, chunks, get_batch
from resflax.training.compiled import explaining_mistakes
from resflax.training.phases import Phase
from resflax.training.program import Program
from resflax.training.state import TrainState
from resflax.training.task import Task, per_task


def build_task(config: ConfigDict, data: Any = None) -> Task:
    """Load the data, and build the network, objective, optimiser and schedule. `data` is as for `train`."""
    return specify(checked(config), data).make_task()


def batches(task: Task, epoch: int) -> Iterator[Batch]:
    """Yield the shuffled and augmented batches that `train` would use in `epoch`, counting from 0."""
    if task.phase_at(epoch * task.steps_per_epoch).hardest < 1:
        raise UserError("Only `train` can choose the hardest examples. For a loop of your own, set train.hardest=1.")
    number, parts = epoch * task.steps_per_epoch, task.config.train.accumulate
    for chunk, end in chunks(task, epoch, number):
        while number < end:
            fetch = batch_program(task, task.phase_at(number).scale)
            for part in range(parts):
                yield fetch(chunk, task.hyper, np.int32(number), np.int32(part) if parts > 1 else None)
            number += 1


def train_step(task: Task, state: TrainState, batch: Batch) -> tuple[TrainState, step.Metrics]:
    """Train on `batch`, and return the new state and the step's metrics.

    This compiles itself for each shape of batch, and leaves `state` usable. Within your own `jax.jit` it is traced.
    """
    batch, classes = Batch(*batch), len(task.data.class_names)
    if isinstance(batch.labels, np.ndarray) and not 0 <= batch.labels.min() <= batch.labels.max() < classes:
        raise UserError(f"The labels must be class numbers from 0 to {classes - 1}, or rows of probabilities.")
    leaves, structure = jax.tree.flatten((state, batch))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return step.train_step(task, state, batch, task.hyper)
    leaves = jax.device_put(leaves, task.devices.replicated)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return step_program(task, structure, shapes)(*jax.tree.unflatten(structure, leaves), task.hyper)


def to_classifier(task: Task, variables: Variables) -> Classifier:
    """Wrap `variables` of the task's network in a classifier, which predicts, evaluates and exports."""
    assert task.data.preparation
    record = {"settings": flatten(task.config), "class_names": task.data.class_names, **task.data.preparation.saved()}
    return Classifier(task.config, Weights.of(record, by_name(on_host(variables))))


@per_task
def batch_program(task: Task, scale: float) -> Program:
    zero = np.int32(0)
    example = chunk_shapes(task), task.hyper, zero, zero if task.config.train.accumulate > 1 else None
    with explaining_mistakes(task):
        return Program(functools.partial(get_batch, task.during(Phase(scale))), example, task.hardware, task.devices)


@per_task
def step_program(task: Task, structure: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> Program:
    def sharded_step(state: TrainState, batch: Batch, hyper: Any) -> tuple[TrainState, step.Metrics]:
        return step.train_step(task, state, batch._replace(images=task.devices.shard_batch(batch.images)), hyper)

    with explaining_mistakes(task):
        return Program(sharded_step, (*structure.unflatten(shapes), task.hyper), task.hardware, task.devices)
