"""Learning-rate schedules. They depend on the share of the run that is done, so they stretch to any length."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

ONE_CYCLE_START = 1 / 25


def rate_factor(schedule: ConfigDict, step: jax.Array, total_steps: jax.Array) -> jax.Array:
    """The share of the peak rate to use at `step`, counting from 0."""
    done = step / total_steps
    after_warmup = jnp.maximum(done - schedule.warmup, 0) / (1 - schedule.warmup)
    if schedule.name == "step":
        factor = schedule.factor ** (done >= jnp.array(schedule.milestones)).sum()
    elif schedule.name == "linear":
        factor = 1 - after_warmup
    elif schedule.name == "cosine":
        factor = half_cosine(after_warmup)
    elif schedule.name == "one_cycle":
        rising = 1 - (1 - ONE_CYCLE_START) * half_cosine(done / schedule.peak)
        factor = jnp.where(done < schedule.peak, rising, half_cosine((done - schedule.peak) / (1 - schedule.peak)))
    else:
        factor = jnp.ones_like(done)
    if schedule.warmup:
        factor *= jnp.minimum((step + 1) / (schedule.warmup * total_steps), 1)
    return factor


def half_cosine(done: jax.Array) -> jax.Array:
    """Falls smoothly from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + jnp.cos(jnp.pi * done)) / 2
