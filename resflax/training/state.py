"""What training carries from one step to the next, and where its randomness comes from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from resflax.models.network import Variables


class Accumulated(NamedTuple):
    """Gradient accumulation's running sums, over the `parts` of a batch that have been seen so far."""

    parts: jax.Array
    loss: jax.Array
    grads: optax.Updates

    @classmethod
    def zero(cls, params: optax.Params) -> "Accumulated":
        return cls(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32), optax.tree.zeros_like(params))


class TrainState(NamedTuple):
    """Everything that a step changes. It holds no random key: all randomness derives from the seed and `step`."""

    step: jax.Array
    variables: Variables
    optimizer: optax.OptState
    metric_sums: dict[str, jax.Array]
    """Each metric, summed over the epoch so far."""
    average: Variables | None = None
    """The exponential moving average (EMA) of `variables`, if the run keeps one."""
    accumulated: Accumulated | None = None
    errors: jax.Array | None = None
    """For `train.hardest`: how wrong the network was about each training example, when it last trained on it."""

    @property
    def params(self) -> optax.Params:
        return self.variables["params"]

    @property
    def eval_variables(self) -> Variables:
        """The variables to evaluate: their moving average, if the run keeps one."""
        return self.average or self.variables


class Hyper(NamedTuple):
    """The hyperparameters that a step reads as data, so that changing one compiles nothing."""

    seed: jax.Array
    peak_rate: jax.Array
    total_steps: jax.Array


class RunKeys(NamedTuple):
    """A run's three sources of randomness."""

    init: jax.Array
    order: jax.Array
    steps: jax.Array

    @classmethod
    def of(cls, seed: jax.Array) -> "RunKeys":
        return cls(*jax.random.split(jax.random.key(seed), 3))


class StepKeys(NamedTuple):
    """The random keys of one step or, with gradient accumulation, of one part of it."""

    augment: jax.Array
    objective: jax.Array
    mixup_partner: jax.Array
    mixup_share: jax.Array
    selection: jax.Array

    @classmethod
    def of(cls, seed: jax.Array, step: jax.Array, part: jax.Array | None) -> "StepKeys":
        key = jax.random.fold_in(RunKeys.of(seed).steps, step)
        return cls(*jax.random.split(key if part is None else jax.random.fold_in(key, part), 5))


def next_part(state: TrainState) -> jax.Array | None:
    """Return the part of the batch that gradient accumulation takes next, or None if batches are taken whole."""
    return state.accumulated.parts if state.accumulated else None
