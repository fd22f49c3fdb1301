"""The training loss, built from a config's `loss` section."""

import functools
from collections.abc import Callable

import jax
from ml_collections import ConfigDict

from resflax import extensions
from resflax.errors import UserError
from resflax.ops.arrays import Features, PerExample
from resflax.ops.rules import Ops

Loss = Callable[[Features, PerExample], jax.Array]
"""From logits and labels to the batch's loss."""


def build_loss(loss: ConfigDict, ops: Ops) -> Loss:
    function = loss_function(loss, ops)
    return lambda logits, labels: ops.mean(function(logits, labels))


def loss_function(loss: ConfigDict, ops: Ops) -> Callable[..., jax.Array]:
    """It may return a loss for each example, or one for the batch."""
    if loss.name == "cross_entropy":
        return functools.partial(ops.cross_entropy, smoothing=loss.label_smoothing)
    function = extensions.resolve(loss.name)
    if loss.label_smoothing and not extensions.takes(function, "label_smoothing"):
        raise UserError(f"{loss.name} has no `label_smoothing` argument. Add one, or set loss.label_smoothing=0.")
    offered = {"ops": ops, "label_smoothing": loss.label_smoothing}
    return extensions.configure(function, offered, loss.options, "logits", "labels")
