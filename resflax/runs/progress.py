"""The part of a run's state that lives on the host, and both parts as a checkpoint's items."""

import dataclasses

from resflax.models.network import Variables
from resflax.models.weights import by_name, shaped_like
from resflax.runs.checkpoints import Items
from resflax.runs.folder import Row
from resflax.training.state import TrainState


@dataclasses.dataclass
class Progress:
    history: list[Row] = dataclasses.field(default_factory=list)
    train_seconds: float = 0.0
    best: Variables | None = None
    """The weights that have scored best on the validation split."""
    best_epoch: int | None = None


def to_items(state: TrainState, progress: Progress) -> Items:
    record = {key: value for key, value in vars(progress).items() if key != "best"} | {"history": [*progress.history]}
    return {"state": by_name(state), "progress": record} | ({"best": by_name(progress.best)} if progress.best else {})


def from_items(template: TrainState, items: Items) -> tuple[TrainState, Progress]:
    """The inverse of `to_items`, for a state with the structure of `template`."""
    best = shaped_like(template.variables, items["best"]) if "best" in items else None
    return shaped_like(template, items["state"]), Progress(**items["progress"], best=best)
