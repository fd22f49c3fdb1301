"""An auxiliary loss: each block sows the size of its residual, and the objective penalises their sum.

resflax --config=examples/auxiliary_loss.py --config.train.options.weight=0.3
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import resflax
from resflax.models.layers import Layers


class MeasuredBlock(nn.Module):
    features: int
    stride: int
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        layers = self.layers
        y = layers.activate(layers.norm()(layers.conv(self.features, stride=self.stride)(x), train))
        residual = layers.norm()(layers.conv(self.features)(y), train)
        self.sow("losses", "residual_size", jnp.mean(jnp.float32(residual) ** 2))
        return layers.activate(residual + layers.ops.pad_shortcut(x, features=self.features, stride=self.stride))


def small_residuals(
    apply: Callable, params: Any, batch: resflax.Batch, key: jax.Array, loss: Callable, weight: float = 0.1
) -> tuple:
    logits, model_state = apply(params, batch.images, key)
    size = sum(jax.tree.leaves(model_state["losses"]))
    total = loss(logits, batch.labels) + weight * size
    return total, resflax.Aux(logits, model_state, metrics={"residual_size": size})


def get_config() -> ConfigDict:
    config = resflax.get_config("quickstart")
    config.model.block = MeasuredBlock
    config.train.objective = small_residuals
    return config
