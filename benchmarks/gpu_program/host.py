"""Counts how often the host waits for a result between steps, by watching the real loop train on the CPU."""

import contextlib
import dataclasses
import functools
import io
import tempfile
from typing import Any
from unittest import mock

import jax
import numpy as np

import resflax
from resflax import hardware
from resflax.config.loading import changed
from resflax.experiment import run_experiment
from resflax.runs.spec import specify
from resflax.training import compiled
from resflax.training.task import make_task

STEPS, ALLOWED = 500, 100
"""One wait for each `ALLOWED` steps is left out: that is how a signal or a loss that is not finite is noticed."""
TINY = {"model.name": "cnn", "model.widths": (1,), "train.batch_size": 1, "train.epochs": 1}


@functools.cache
def host_waits(steps_between_waits: int) -> float:
    """Return the waits for each step, where steps are so quick that the clock does not limit how many are queued."""
    images = np.random.default_rng(0).integers(256, size=(STEPS, 2, 2, 1), dtype=np.uint8)
    config, split = changed(resflax.default_config(), TINY), (images, np.arange(STEPS) % 2)
    steps, waited_after = 0, set()

    def counting_program(*arguments: Any, real: Any = compiled.step_program) -> Any:
        def call(*inputs: Any) -> Any:
            nonlocal steps
            steps += 1
            return real(*arguments)(*inputs)

        return mock.Mock(side_effect=call, compile=real(*arguments).compile)

    def watch(owner: Any, name: str) -> Any:
        real = getattr(owner, name)

        def watched(*arguments: Any, **options: Any) -> Any:
            waited_after.add(steps)
            return real(*arguments, **options)

        return mock.patch.object(owner, name, watched)

    array = type(jax.numpy.zeros(()))
    reads = [(array, name) for name in ("__array__", "__bool__", "__float__", "__index__", "__int__", "item")]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as patches:
        patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
        patches.enter_context(contextlib.redirect_stderr(io.StringIO()))
        patches.enter_context(mock.patch.object(compiled, "step_program", counting_program))
        for owner, name in [*reads, (array, "block_until_ready"), (jax, "block_until_ready"), (jax, "device_get")]:
            patches.enter_context(watch(owner, name))
        patches.enter_context(mock.patch("resflax.runs.active.QUEUED_SECONDS", 1e6))
        patches.enter_context(mock.patch("resflax.experiment.finish"))  # The report would only take time.
        spec = specify(config, [split, (images[:2], split[1][:2])])
        device = dataclasses.replace(hardware.cpu(False), steps_between_waits=steps_between_waits, packs_state=True)
        run_experiment(spec, folder, task=make_task(config, spec.data, device=device))
    # The first steps are few, until the loop has learnt how long one takes.
    later = [step for step in waited_after if ALLOWED < step < STEPS]
    return max(len(later) - (STEPS - ALLOWED) // ALLOWED, 0) / (STEPS - ALLOWED)
