"""Sharpness-aware minimisation (Foret et al., 2021): descend on the loss at the worst weights nearby.

resflax --config=examples/sam.py --config.train.options.radius=0.1
"""

from collections.abc import Callable
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

import resflax


def sam(
    apply: Callable, params: Any, batch: resflax.Batch, key: jax.Array, loss: Callable, radius: float = 0.05
) -> tuple:
    def loss_at(weights: Any) -> tuple:
        logits, model_state = apply(weights, batch.images, key)
        return loss(logits, batch.labels), (logits, model_state)

    # The way uphill counts as a constant, so the step needs no second derivatives.
    (plain, (logits, model_state)), uphill = jax.value_and_grad(loss_at, has_aux=True)(jax.lax.stop_gradient(params))
    worst, _ = loss_at(optax.tree.add_scale(params, radius / (optax.tree.norm(uphill) + 1e-12), uphill))
    return worst, resflax.Aux(logits, model_state, metrics={"sharpness": worst - plain})


def get_config() -> ConfigDict:
    config = resflax.get_config("quickstart")
    config.train.objective = sam
    return config
