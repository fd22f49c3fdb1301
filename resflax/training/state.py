"""What training carries from one step to the next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from resflax.models.network import Network
from resflax.ops.arrays import Images

Variables = dict[str, Any]
"""Flax's collections by name: the trainable `params`, and the others, such as `batch_stats`."""


class Tally(NamedTuple):
    """Sums over the examples seen so far in an epoch."""

    loss: jax.Array
    correct: jax.Array

    @classmethod
    def zero(cls) -> "Tally":
        return cls(jnp.zeros((), jnp.float32), jnp.zeros((), jnp.int32))


class TrainState(NamedTuple):
    """There is no random key in here: all randomness derives from the seed and `step`."""

    step: jax.Array
    variables: Variables
    optimizer: optax.OptState
    tally: Tally


def initial_state(
    network: Network, optimizer: optax.GradientTransformation, key: jax.Array, images: Images
) -> TrainState:
    variables = dict(network.init(key, images, train=False))
    return TrainState(jnp.zeros((), jnp.int32), variables, optimizer.init(variables["params"]), Tally.zero())
