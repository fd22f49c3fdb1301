"""The state before the first step."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from resflax.hardware import eval_shape
from resflax.models.anatomy import init_variables
from resflax.models.pretrained.transfer import load_pretrained
from resflax.models.weights import Arrays
from resflax.ops.arrays import Images
from resflax.training.batches import chunk_shapes, get_batch
from resflax.training.metrics import zero_sums
from resflax.training.state import Accumulated, RunKeys, TrainState, next_part
from resflax.training.step import objective_at
from resflax.training.task import Task, per_task

INIT_IMAGES = 5000
"""About how many images, spread evenly through the training set, a network sees when it is initialised."""
INIT_BYTES = 2**26
"""It sees fewer if they are large."""


def init_state(task: Task) -> TrainState:
    """Return the initial state for the task's seed, on the devices."""
    return reset_metrics(task, compiled_init(task)(*init_inputs(task)))


def reset_metrics(task: Task, state: TrainState) -> TrainState:
    """Return `state` with its metrics at zero, for the start of an epoch."""
    return state._replace(metric_sums=task.devices.put(zero_sums(own_metrics(task))))


def state_shapes(task: Task) -> TrainState:
    """Return a state with shapes in place of its weights, without computing any."""
    return shapes_without_metrics(task)._replace(metric_sums=zero_sums(own_metrics(task)))


def count_parameters(task: Task) -> int:
    return sum(weight.size for weight in jax.tree.leaves(shapes_without_metrics(task).params))


def initial_state(task: Task, seed: jax.Array, images: Images, pretrained: Arrays | None) -> TrainState:
    variables, train = init_variables(task.network, RunKeys.of(seed).init, images), task.config.train
    if task.pretrained and pretrained:  # The arrays come as an argument, so that they are not compiled in.
        variables = load_pretrained(variables, task.pretrained._replace(arrays=pretrained), head=task.layers[-1].name)
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        variables=variables,
        optimizer=task.optimizer(1.0).init(variables["params"]),
        metric_sums={},
        average=variables if train.average else None,
        accumulated=Accumulated.zero(variables["params"]) if train.accumulate > 1 else None,
        errors=jnp.ones(len(task.data.train.labels)) if min(train.hardest) < 1 else None,
    )


@per_task
def compiled_init(task: Task) -> Any:
    return task.hardware.jit_one_off(functools.partial(initial_state, task), out_shardings=task.devices.replicated)


def init_inputs(task: Task) -> tuple[Any, ...]:
    images = task.data.train.images
    wanted = min(INIT_IMAGES, max(INIT_BYTES // math.prod(task.data.image_shape), 2))
    return task.hyper.seed, images[:: max(len(images) // wanted, 1)], task.pretrained and task.pretrained.arrays


@per_task
def shapes_without_metrics(task: Task) -> TrainState:
    init, inputs = compiled_init(task), init_inputs(task)
    return eval_shape(init, *inputs) if jax.config.values["jax_disable_jit"] else init.eval_shape(*inputs)


@per_task
def own_metrics(task: Task) -> list[str]:
    """Return the names of the metrics that the user's objective returns, which only tracing it can tell."""
    if task.config.train.objective is None:
        return []

    def metrics(state: TrainState, chunk: Any, hyper: Any) -> dict[str, Any]:
        batch = get_batch(task, chunk, hyper, state.step, next_part(state))
        return dict(objective_at(task, state, batch, hyper, state.params)[1].metrics)

    return [*eval_shape(metrics, shapes_without_metrics(task), chunk_shapes(task), task.hyper)]
