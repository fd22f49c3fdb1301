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
from resflax.training.compiled import Trainer
from resflax.training.state import TrainState
from resflax.training.task import build_recipe


def build(
    case: Case, batches: int, settings: dict[str, str] | None = None, without: Sequence[str] = (), **tuning: Any
) -> tuple[Trainer, TrainState]:
    """`settings` override the config, `without` names tuned ops to leave out, and `tuning` overrides `Hardware`."""
    config = resflax.get_config(case.config)
    config.augment.crop, config.augment.flip = 0, False  # The peers have no augmentation either.
    if case.blocks:
        config.model.blocks, config.model.depth = case.blocks, None
    config = overridden(config, settings or {})
    hardware.prepare_process()
    device = hardware.detect(config.precision)
    fastest = {name: op for name, op in device.fastest.items() if name not in without}
    device = dataclasses.replace(device, fastest=fastest, eval_batch_size=case.batch, **tuning)
    data = from_arrays([case.data(batches)] * 2)
    recipe = build_recipe(config, data, device, Devices(jax.devices()[:1]))
    splits = recipe.devices.put(data.splits())
    trainer = Trainer(recipe, device, data, splits, epochs=1000, batch_size=case.batch).at(0, case.rate)
    state = trainer.initial_state()
    trainer.compile()
    return trainer, state


def prepare(case: Case, batches: int, **options: Any) -> Runner:
    trainer, state = build(case, batches, **options)

    def train() -> None:
        nonlocal state
        epoch = trainer.epoch(int(state.step) // batches)
        for done in range(0, batches, trainer.steps_per_call):
            state = trainer.advance(state, epoch, min(trainer.steps_per_call, batches - done))
            float(state.tally.loss)

    return Runner(
        train=train,
        infer=lambda: trainer.quick_logits(state.variables, "test"),
        parameters=sum(weight.size for weight in jax.tree.leaves(state.variables["params"])),
        device_peak_bytes=jax_peak_bytes,
        libraries=("flax",),
    )
