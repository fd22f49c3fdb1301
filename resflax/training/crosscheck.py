"""Compares the compiled step that really trains with another compilation of the same step.

Two right programs differ by rounding, which a deep network in bfloat16 can magnify a great deal. So no tolerance is
fixed. The reference takes the step again from weights that are nudged by a rounding error, and that sets the scale.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from resflax.models.weights import Arrays, by_name
from resflax.ops.checks.compare import perturbed
from resflax.runtime.devices import on_host
from resflax.training.batches import first_chunk
from resflax.training.compiled import compile_steps, take_steps
from resflax.training.initialize import init_state
from resflax.training.state import TrainState
from resflax.training.task import Task

NUDGES = 2
TIMES_ROUNDING, SHARE_OF_CHANGE = 4, 0.03
"""An array may differ by this many times what a nudge does to it, and by this share of what the step does to it."""


def disagreements(task: Task, reference: Task) -> list[str]:
    """Take a step in each phase with both tasks, and name the parts of the state that they change unalike."""
    compile_steps(task)
    random, state = np.random.default_rng(0), on_host(init_state(task))
    state = with_params(state, jax.tree.map(lambda weights: perturbed(weights, random), state.params))
    # A GPU's float32 products keep only ten bits, and a float32 sum of many terms loses several.
    rounding = max(float(jnp.finfo(task.hardware.dtype).eps) / 2, 2**-11)

    def nudged(weights: np.ndarray) -> np.ndarray:
        return np.asarray(weights * random.normal(1, rounding, weights.shape), weights.dtype)

    wrong, phases = [], task.phases()
    for phase in dict.fromkeys(phases):
        state = state._replace(step=jnp.int32(phases.index(phase) * task.steps_per_epoch))
        found, expected = changes(task, state), changes(reference, state)
        others = [changes(reference, with_params(state, jax.tree.map(nudged, state.params))) for _ in range(NUDGES)]
        for name, change in expected.items():
            noise = max(typical(other[name] - change) for other in others)
            allowed = TIMES_ROUNDING * noise + SHARE_OF_CHANGE * typical(change)
            if np.isfinite(change).all() and not typical(found[name] - change) <= allowed:
                wrong.append(name)
    return [*dict.fromkeys(wrong)]


def with_params(state: TrainState, params: Any) -> TrainState:
    return state._replace(variables=state.variables | {"params": params})


def changes(task: Task, state: TrainState) -> Arrays:
    """Return what one step adds to each floating-point array of the state."""
    step, placed = int(state.step), task.devices.put(jax.device_get(state))
    stepped = take_steps(task, placed, first_chunk(task), range(step, step + 1))
    before, after = by_name(state), by_name(on_host(stepped))
    return {name: after[name] - x for name, x in before.items() if x.size and jnp.issubdtype(x.dtype, jnp.floating)}


def typical(x: np.ndarray) -> float:
    """Return the upper quartile of the sizes. Adam's first step is a sign, which rounding flips in a few places."""
    return float(np.quantile(np.abs(x), 0.75, method="lower"))
