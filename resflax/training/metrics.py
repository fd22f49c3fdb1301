"""Sums each step's metrics over an epoch. The sums stay on the device, in the state, so a checkpoint has them too."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from resflax.training.state import TrainState

Sums = dict[str, jax.Array]
OF_THE_OPTIMIZER = ("learning_rate", "grad_norm")
"""These are logged under their own names, and every other metric `m` as `train_m`."""


def zero_sums(own_metrics: Iterable[str]) -> dict[str, Any]:
    """Return the sums at the start of an epoch. Right answers are counted in integers, so accuracy is exact."""
    sums = {name: np.zeros((), np.float32) for name in ("loss", *own_metrics, *OF_THE_OPTIMIZER)}
    return sums | {"accuracy": np.zeros((), np.int32)}


def add_metrics(sums: Sums, metrics: Sums, examples: int, examples_applied: jax.Array) -> Sums:
    """Add the metrics of a batch of `examples`, keeping only the latest learning rate.

    With gradient accumulation, `examples_applied` is zero until the last part, whose gradient is the whole batch's.
    """
    added = {name: value * examples for name, value in metrics.items()}
    added["accuracy"] = jnp.round(added["accuracy"])
    added["grad_norm"] = metrics["grad_norm"] * examples_applied
    totals = {name: total + added[name].astype(total.dtype) for name, total in sums.items()}
    return totals | {"learning_rate": metrics["learning_rate"]}


def epoch_metrics(state: TrainState, evaluation: dict[str, float], examples: int) -> dict[str, float]:
    """Return the means over an epoch of `examples`, and its `evaluation`, as they are logged."""
    sums = jax.device_get(state.metric_sums)
    own = sorted(sums.keys() - {"loss", "accuracy", *OF_THE_OPTIMIZER})
    return {f"train_{name}": sums[name].item() / examples for name in ("loss", "accuracy", *own)} | {
        **evaluation,
        "learning_rate": float(str(sums["learning_rate"])),  # The shortest form of a float32: 0.1, not 0.10000000149.
        "grad_norm": sums["grad_norm"].item() / examples,
    }
