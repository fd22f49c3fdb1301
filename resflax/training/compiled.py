"""Compiles `get_batch`, `train_step` and the summing of metrics into one program, and runs it on the devices."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from resflax.errors import UserError, explain
from resflax.models.anatomy import is_users_mistake
from resflax.models.network import Variables
from resflax.models.weights import by_name
from resflax.runtime.heap import HEAP
from resflax.runtime.log import warn
from resflax.runtime.memory import require_memory
from resflax.training import packing
from resflax.training.batches import Chunk, chunk_shapes, first_chunk, get_batch, indices_of
from resflax.training.initialize import count_parameters, state_shapes
from resflax.training.metrics import add_metrics
from resflax.training.optimizers import require_rate_outside_state
from resflax.training.phases import Phase
from resflax.training.program import Program
from resflax.training.selection import choose, errors_of
from resflax.training.state import Hyper, StepKeys, TrainState, next_part
from resflax.training.step import objective_at, step_with_logits
from resflax.training.task import Task, per_task


def fetch_and_step(task: Task, state: TrainState, chunk: Chunk, hyper: Hyper) -> TrainState:
    """Train on the next batch of `chunk`, or on its hardest examples, and add its metrics to the epoch's."""
    step, part, chosen = state.step, next_part(state), None
    offered = indices_of(task, chunk, step, part, jnp.arange(task.part_size))
    if state.errors is not None and task.phase.hardest < 1:
        chosen = choose(StepKeys.of(hyper.seed, step, part).selection, state.errors[offered], task.trained_per_part)
    batch = get_batch(task, chunk, hyper, step, part, chosen)
    stepped, metrics, logits = step_with_logits(task, state, batch, hyper)
    if state.errors is not None:
        trained = offered if chosen is None else offered[chosen]
        stepped = stepped._replace(errors=state.errors.at[trained].set(errors_of(logits, chunk.labels[trained])))
    applied = (stepped.step - step) * len(batch.images) * task.config.train.accumulate
    stepped = stepped._replace(metric_sums=add_metrics(state.metric_sums, metrics, len(batch.images), applied))
    return stop_counting_if_diverged(state, stepped)


def stop_counting_if_diverged(before: TrainState, after: TrainState) -> TrainState:
    """Keep the step's number and the sums as they were, once a whole step has had a loss that is not finite.

    The host looks only now and then, and this lets it name the step at fault.
    """
    diverged = ~jnp.isfinite(before.metric_sums["loss"])
    if before.accumulated and after.accumulated:
        diverged &= before.accumulated.parts == 0
        parts = jnp.where(diverged, 0, after.accumulated.parts)
        after = after._replace(accumulated=after.accumulated._replace(parts=parts))
    step, sums = optax.tree.where(diverged, (before.step, before.metric_sums), (after.step, after.metric_sums))
    return after._replace(step=step, metric_sums=sums)


def take_steps(task: Task, state: TrainState, chunk: Chunk, steps: range) -> TrainState:
    """Take the run's `steps`, which lie within one chunk. This uses up the arrays of `state`.

    On a GPU it only queues them. A compiled loop would be slower, since XLA copies its condition to the host each time.
    """
    program, (pack, unpack) = step_program(task, task.phase_at(steps.start)), packing_programs(task)
    packed = pack(state)
    for _ in range(len(steps) * task.config.train.accumulate):
        packed = program(packed, chunk, task.hyper)
        if task.hardware.steps_between_waits == 1:
            jax.block_until_ready(packed)
            HEAP.trim_if_grown()
    return unpack(packed)


def trace_steps(task: Task) -> list[Program]:
    """Return the step for each phase. Tracing runs the user's code, so this refuses what cannot train."""
    return [step_program(task, phase) for phase in dict.fromkeys(task.phases())]


def compile_steps(task: Task) -> None:
    """Compile the steps now, which keeps compilation out of the training clock, and refuse one that cannot fit."""
    train, device, weights = task.config.train, task.hardware, 4 * count_parameters(task)
    data = 0 if task.streams else task.data.train.images.nbytes
    Program.compile_together(steps := trace_steps(task))
    for step in steps:
        if compiled := step.compile():
            require_memory(compiled, device.name, device.memory, train, task.devices.count, weights, data)
    packing_programs(task)


def program_text(task: Task) -> str:
    """Return the last epoch's compiled step, in XLA's own notation."""
    compiled = step_program(task, task.phase_at(task.total_steps - 1)).compile()
    return (compiled.as_text() if compiled else "") or ""


@per_task
def step_program(task: Task, phase: Phase) -> Program:
    with explaining_mistakes(task, phase.scale):
        require_rate_outside_state(state_shapes(task).optimizer)
        step: Callable[..., Any] = fetch_and_step
        if task.hardware.packs_state:
            step = functools.partial(packing.packed_step, step)
        example = step_input(task), chunk_shapes(task), task.hyper
        return Program(
            functools.partial(step, task.during(phase)), example, task.hardware, task.devices, donate_argnums=0
        )


@per_task
def packing_programs(task: Task) -> list[Callable[[Any], Any]]:
    """Return the functions that take the state to the form that `step_program` works on, and back."""
    if not task.hardware.packs_state:
        return [lambda state: state] * 2

    def compiled(convert: Callable[[Task, Any], Any], shapes: Any) -> Callable[[Any], Any]:
        program = Program(functools.partial(convert, task), (shapes,), task.hardware, task.devices)
        program.compile()

        def using_up(state: Any) -> Any:
            converted = program(state)
            for array in jax.tree.leaves(state):  # Donation would free only those that keep their shape.
                array.delete()
            return converted

        return using_up

    return [compiled(packing.pack, state_shapes(task)), compiled(packing.unpack, step_input(task))]


@per_task
def step_input(task: Task) -> Any:
    """Return the shapes of the state as `step_program` takes it."""
    shapes = state_shapes(task)
    return jax.eval_shape(functools.partial(packing.pack, task), shapes) if task.hardware.packs_state else shapes


@contextlib.contextmanager
def explaining_mistakes(task: Task, scale: float = 1.0) -> Iterator[None]:
    """Turn a failure to trace a step into a `UserError` that shows the user's own line."""
    drawn = host_random_state()
    try:
        yield
    except Exception as error:
        if not is_users_mistake(error):
            raise
        if scale != 1:
            step_program(task, Phase())  # If that fails too, the scale is not to blame.
            remedy = "Raise it or, in a CNN, set model.global_pool."
            raise UserError(f"The model fails at {scale} in train.scales. {remedy} {explain(error)}") from error
        raise UserError(f"The model, objective and optimiser cannot take a step: {explain(error)}") from error
    if host_random_state() != drawn:
        warn("Your code uses NumPy's or Python's random numbers, so every step repeats one draw. Use its JAX key.")


def host_random_state() -> str:
    return str((random.getstate(), np.random.get_state()))  # noqa: NPY002


def gradient_sizes(task: Task, variables: Variables) -> dict[str, np.ndarray]:
    """Return the norm of each parameter's gradient at `variables`, by name, on the run's first batch."""
    inputs = task.devices.put(jax.device_get(variables)), first_chunk(task), task.hyper
    return jax.device_get(gradient_sizes_program(task)(*inputs))


@per_task
def gradient_sizes_program(task: Task) -> Program:
    def sizes(variables: Variables, chunk: Chunk, hyper: Hyper) -> dict[str, jax.Array]:
        zero = jnp.zeros((), jnp.int32)
        state = TrainState(zero, variables, (), {})
        batch = get_batch(task, chunk, hyper, zero, zero if task.config.train.accumulate > 1 else None)
        grads = jax.grad(lambda params: objective_at(task, state, batch, hyper, params)[0])(state.params)
        return by_name(jax.tree.map(lambda gradient: jnp.sqrt(jnp.sum(gradient**2)), grads))

    return Program(sizes, (state_shapes(task).variables, chunk_shapes(task), task.hyper), task.hardware, task.devices)
