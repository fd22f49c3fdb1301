"""The training loss, built from a config's `loss` section."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.data.batch import Labels, Mixed
from resflax.data.dataset import Dataset, name_some
from resflax.errors import UserError
from resflax.ops.arrays import Features, PerExample
from resflax.ops.rules import Ops

Loss = Callable[[Features, Labels], jax.Array]
"""From logits and labels to the batch's loss."""


def build_loss(loss: ConfigDict, ops: Ops, weights: np.ndarray | None = None) -> Loss:
    """Build what a config's `loss` section describes, with `weights` for the classes. It takes labels in any form."""
    function = loss_function(loss, ops)

    def batch_loss(logits: Features, labels: Labels) -> jax.Array:
        if isinstance(labels, Mixed):
            return labels.share * batch_loss(logits, labels.own) + (1 - labels.share) * batch_loss(logits, labels.other)
        if not hasattr(logits, "shape"):
            raise TypeError(f"the loss got a {type(logits).__name__} for its logits. `apply` returns a pair.")
        if weights is None:
            return ops.mean(function(logits, labels))
        if labels.ndim == 2:  # Each class's part of a soft label takes that class's weight.
            weighted = labels * weights[None]
            scale = weighted.sum(axis=1)
            labels = weighted / scale[:, None]
        else:
            scale = jnp.asarray(weights)[labels]
        losses = function(logits, labels)
        if losses.shape != scale.shape:
            name = user_code.name_of(loss.name)
            raise UserError(f"loss.class_weights needs a loss for each image, and {name} returns their mean.")
        return ops.mean(losses * scale)

    return batch_loss


def cross_entropy(logits: Features, labels: jax.Array, ops: Ops, label_smoothing: float) -> PerExample:
    """Return each example's cross-entropy against a class number, or against a row of probabilities."""
    if labels.ndim == 1:
        return ops.cross_entropy(logits, labels, smoothing=label_smoothing)
    return ops.soft_cross_entropy(logits, (1 - label_smoothing) * labels + label_smoothing / labels.shape[1])


def class_weights(setting: str | Mapping[str, float] | None, data: Dataset) -> np.ndarray | None:
    """Return each class's weight, scaled to average one over the training images so that steps keep their size."""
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
    """Return the function that `loss.name` names. It may give a loss for each example, or one for the batch."""
    if loss.name == "cross_entropy":
        return functools.partial(cross_entropy, ops=ops, label_smoothing=loss.label_smoothing)
    function = user_code.resolve(loss.name)
    if loss.label_smoothing and not user_code.takes(function, "label_smoothing"):
        name = user_code.name_of(loss.name)
        raise UserError(f"{name} has no `label_smoothing` argument. Add one, or set loss.label_smoothing=0.")
    offered = {"ops": ops, "label_smoothing": loss.label_smoothing}
    return user_code.configure(function, offered, loss.options, "logits", "labels")
