"""What training carries from one step to the next."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from resflax.models.network import Variables


class Tally(NamedTuple):
    """Sums over the examples seen so far in an epoch."""

    loss: jax.Array
    correct: jax.Array

    @classmethod
    def zero(cls) -> "Tally":
        return cls(jnp.zeros((), jnp.float32), jnp.zeros((), jnp.int32))


class Pending(NamedTuple):
    """With gradient accumulation: how many parts of the batch have been seen, and the sum of their gradients."""

    parts: jax.Array
    gradients: optax.Updates

    @classmethod
    def zero(cls, params: optax.Params) -> "Pending":
        return cls(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params))


class TrainState(NamedTuple):
    """There is no random key in here: all randomness derives from the seed and `step`."""

    step: jax.Array
    variables: Variables
    optimizer: optax.OptState
    tally: Tally
    average: Variables | None = None
    pending: Pending | None = None

    @property
    def scored(self) -> Variables:
        """The weights to evaluate: their moving average, if the run keeps one."""
        return self.average or self.variables
