"""The training loss, built from a config's `loss` section."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.data.dataset import Dataset, name_some
from resflax.errors import UserError
from resflax.ops.arrays import Features, PerExample
from resflax.ops.rules import Ops

Loss = Callable[[Features, PerExample], jax.Array]
"""From logits and labels to the batch's loss."""


def build_loss(loss: ConfigDict, ops: Ops, weights: np.ndarray | None = None) -> Loss:
    function = loss_function(loss, ops)

    def batch_loss(logits: Features, labels: PerExample) -> jax.Array:
        losses = function(logits, labels)
        if weights is None:
            return ops.mean(losses)
        if losses.shape != labels.shape:
            raise UserError(f"loss.class_weights needs a loss for each image, and {loss.name} returns their mean.")
        return ops.mean(losses * jnp.asarray(weights)[labels])

    return batch_loss


def class_weights(setting: str | Mapping[str, float] | None, data: Dataset) -> np.ndarray | None:
    """Scaled to average one over the training images, so that they leave the size of a step as it was."""
    if setting is None:
        return None
    if isinstance(setting, str):
        weights = 1 / np.bincount(data.train.labels, minlength=len(data.class_names)).clip(min=1)
    elif unknown := sorted(setting.keys() - {*data.class_names}):
        raise UserError(f"loss.class_weights has {name_some(unknown)}. The data has {name_some([*data.class_names])}.")
    else:
        weights = np.array([setting.get(name, 1.0) for name in data.class_names])
    return (weights / weights[data.train.labels].mean()).astype(np.float32)


def loss_function(loss: ConfigDict, ops: Ops) -> Callable[..., jax.Array]:
    """It may return a loss for each example, or one for the batch."""
    if loss.name == "cross_entropy":
        return functools.partial(ops.cross_entropy, smoothing=loss.label_smoothing)
    function = user_code.resolve(loss.name)
    if loss.label_smoothing and not user_code.takes(function, "label_smoothing"):
        raise UserError(f"{loss.name} has no `label_smoothing` argument. Add one, or set loss.label_smoothing=0.")
    offered = {"ops": ops, "label_smoothing": loss.label_smoothing}
    return user_code.configure(function, offered, loss.options, "logits", "labels")
