"""Optax optimisers, built from a config's `optimizer` section."""

from collections.abc import Callable

import jax
import optax
from ml_collections import ConfigDict

from resflax import extensions
from resflax.errors import UserError

OptimizerAt = Callable[[jax.Array | float], optax.GradientTransformation]
"""Makes the optimiser for one step from that step's rate. The rate is data, so changing it compiles nothing."""


def build_optimizer(optimizer: ConfigDict) -> OptimizerAt:
    built_in = {"sgd": optax.sgd, "adam": optax.adam, "adamw": optax.adamw}
    factory = built_in.get(optimizer.name) or extensions.resolve(optimizer.name)
    offered = {"weight_decay": optimizer.weight_decay}
    if factory is optax.sgd:
        offered["momentum"] = optimizer.momentum or None
    make = extensions.configure(factory, offered, optimizer.options, learning_rate=1.0)

    def at(rate: jax.Array | float) -> optax.GradientTransformation:
        if optimizer.weight_decay and not extensions.takes(factory, "weight_decay"):
            # An optimiser with no decay of its own gets the classic kind, added to the gradient.
            return optax.chain(optax.add_decayed_weights(optimizer.weight_decay), make(learning_rate=rate))
        return make(learning_rate=rate)

    return at


def require_rate_outside_state(state: optax.OptState) -> None:
    if optax.tree_utils.tree_get_all_with_path(state, "hyperparams"):
        raise UserError("optax.inject_hyperparams would freeze the rate. Leave it out: each step passes its own rate.")
