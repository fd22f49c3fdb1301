"""resflax's own compiled steps, built from the shipped config as the `train` command builds them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

import resflax
from benchmarks.cases import Case, Runner
from benchmarks.peers import jax_peak_bytes
from resflax import hardware
from resflax.config.loading import overridden
from resflax.data.arrays import from_arrays
from resflax.runtime.devices import Devices
from resflax.training.batches import chunks
from resflax.training.compiled import compile_steps, take_steps
from resflax.training.initialize import count_parameters, init_state
from resflax.training.state import TrainState
from resflax.training.task import Task, make_task


def build(
    case: Case, batches: int, settings: dict[str, str] | None = None, without: Sequence[str] = (), **tuning: Any
) -> tuple[Task, TrainState]:
    """`settings` override the config, `without` names tuned ops to leave out, and `tuning` overrides `Hardware`."""
    config = resflax.get_config(case.config)
    config.augment, config.model.stochastic_depth = resflax.default_config().augment, 0.0  # The peers have neither.
    config.train.epochs, config.train.batch_size, config.optimizer.learning_rate = 1000, case.batch, case.rate
    config.data.stream = False
    if case.family in ("lazar", "he"):
        config.model.blocks, config.model.depth = case.blocks, None
    config = overridden(config, settings or {})
    hardware.prepare_process()
    device = hardware.detect(config.precision)
    fastest = {name: op for name, op in device.fastest.items() if name not in without}
    device = dataclasses.replace(device, fastest=fastest, eval_batch_size=case.batch, **tuning)
    task = make_task(config, from_arrays([case.data(batches)] * 2), device=device, devices=Devices(jax.devices()[:1]))
    state = init_state(task)
    compile_steps(task)
    return task, state


def prepare(case: Case, batches: int, **options: Any) -> Runner:
    task, state = build(case, batches, **options)

    def train() -> None:
        nonlocal state
        first, queued = int(state.step), task.hardware.steps_between_waits
        chunk, end = next(chunks(task, first // batches, first))
        for step in range(first, end, queued):
            state = take_steps(task, state, chunk, range(step, min(step + queued, end)))
            float(state.metric_sums["loss"])

    return Runner(
        train=train,
        infer=lambda: task.quick_evaluator.logits(state.variables, task.splits["test"].images),
        parameters=count_parameters(task),
        device_peak_bytes=jax_peak_bytes,
        libraries=("flax",),
    )
