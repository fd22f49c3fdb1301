"""Learning-rate schedules. They depend on the share of the run that is done, so they stretch to any length."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax.config import user_code

ONE_CYCLE_START = 1 / 25
Schedule = Callable[[jax.Array, jax.Array], jax.Array]
"""From the step and the run's total steps to the share of the peak rate."""


def build_schedule(schedule: ConfigDict, total_steps: int) -> Schedule:
    """Build what a config's `schedule` section describes. The user's own gets a plain `total_steps`, as Optax needs."""
    if not user_code.is_code(schedule.name):
        return lambda step, total: warmed_up(rate_factor(schedule, step, total), schedule.warmup, step, total)
    own = user_code.configure(user_code.resolve(schedule.name), {"total_steps": total_steps}, schedule.options, "step")
    return lambda step, total: warmed_up(jnp.float32(own(step)), schedule.warmup, step, total)


def warmed_up(factor: jax.Array, warmup: float, step: jax.Array, total_steps: jax.Array) -> jax.Array:
    return factor * jnp.minimum((step + 1) / (warmup * total_steps), 1) if warmup else factor


def rate_factor(schedule: ConfigDict, step: jax.Array, total_steps: jax.Array) -> jax.Array:
    """Return a built-in schedule's share of the peak rate at `step`, counting from 0, before any warm-up."""
    done = step / total_steps
    after_warmup = jnp.maximum(done - schedule.warmup, 0) / (1 - schedule.warmup)
    if schedule.name == "step":
        factor = schedule.factor ** sum(jnp.int32(done >= milestone) for milestone in schedule.milestones)
    elif schedule.name == "linear":
        factor = 1 - after_warmup
    elif schedule.name == "cosine":
        factor = half_cosine(after_warmup)
    elif schedule.name == "one_cycle":
        rising = 1 - (1 - ONE_CYCLE_START) * half_cosine(done / schedule.peak)
        factor = jnp.where(done < schedule.peak, rising, half_cosine((done - schedule.peak) / (1 - schedule.peak)))
    else:
        factor = jnp.ones_like(done)
    return factor


def half_cosine(done: jax.Array) -> jax.Array:
    """Fall smoothly from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + jnp.cos(jnp.pi * done)) / 2
