"""The part of a run's state that lives on the host, and how both parts become a checkpoint's items."""

import dataclasses
from typing import Any

import numpy as np

from resflax.models.network import Variables
from resflax.models.weights import Arrays, by_name, shaped_like
from resflax.runs.checkpoints import Items
from resflax.runs.folder import Row
from resflax.training.state import TrainState

SAVED_AS = {"metric_sums.loss": "tally.loss", "metric_sums.accuracy": "tally.correct"}
"""The arrays whose names in a checkpoint are not their names in the state."""


@dataclasses.dataclass
class Progress:
    history: list[Row] = dataclasses.field(default_factory=list)
    train_seconds: float = 0.0
    best: Variables | None = None
    """The weights that have scored best on the validation split."""
    best_epoch: int | None = None


def to_items(state: TrainState, progress: Progress) -> Items:
    """Return what a checkpoint holds. Saves fall between whole steps, when no gradients have accumulated."""
    arrays = {SAVED_AS.get(name, name): array for name, array in by_name(state._replace(accumulated=None)).items()}
    record = {key: value for key, value in vars(progress).items() if key != "best"} | {"history": [*progress.history]}
    return {"state": arrays, "progress": record} | ({"best": by_name(progress.best)} if progress.best else {})


def from_items(template: TrainState, items: Items) -> tuple[TrainState, Progress]:
    """Undo `to_items`, for a state with the structure of `template`."""
    arrays = {name: saved_array(items["state"], name, like) for name, like in by_name(template).items()}
    best = shaped_like(template.variables, items["best"]) if "best" in items else None
    return shaped_like(template, arrays), Progress(**items["progress"], best=best)


def saved_array(saved: Arrays, name: str, like: Any) -> np.ndarray:
    if name.startswith("accumulated."):
        return np.zeros(like.shape, like.dtype)
    if name.startswith("metric_sums."):
        # A metric that was not summed from the epoch's first step on stays unknown for that epoch.
        return saved.get(SAVED_AS.get(name, name), np.array(np.nan if saved["tally.loss"] else 0, np.float32))
    return saved[name]
