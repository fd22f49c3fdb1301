"""`continue_from`: a new, longer run that takes up where a finished one ended."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from resflax.config.loading import flatten, nest
from resflax.config.settings import SETTINGS
from resflax.errors import UserError
from resflax.models.weights import by_name
from resflax.runs import identity
from resflax.runs.checkpoints import Checkpoints, Items
from resflax.runs.display import say
from resflax.runs.folder import Record, RunFolder
from resflax.runs.location import Location
from resflax.runtime import hosts
from resflax.training.state import TrainState

SPLIT = ("data.image_size", "data.train_size", "data.test_size", "data.validation_size")
MUST_MATCH = ("model.", "data.", "the data", "the list", "optimizer.name", "train.batch_size")


class Parent:
    """The finished run. Opening it imports nothing that it names."""

    def __init__(self, path: str) -> None:
        self.folder = RunFolder(Location.of(path))
        record, summary = hosts.broadcast_from_host0(lambda: [self.folder.record(), self.folder.summary()])
        if not (record and summary):
            problem = "has not finished. Run its own command again first" if record else "holds no run"
            raise UserError(f"continue_from: {path} {problem}.")
        self.record, self.weights_sha256 = record, summary["weights_sha256"]

    def with_split(self, config: ConfigDict) -> ConfigDict:
        """`config`, with this run's split wherever it asks for none of its own."""
        flat = flatten(config)
        return nest(flat | {key: self.record["settings"][key] for key in SPLIT if flat[key] == SETTINGS[key][0]})

    def require_continuable(self, child: Record) -> None:
        if changes := [text for text in identity.differences(self.record, child) if text.startswith(MUST_MATCH)]:
            raise UserError(f"Cannot continue from {self.folder.path}: {'; '.join(changes)}. These must stay the same.")
        done = self.record["settings"]["train.epochs"]
        if child["settings"]["train.epochs"] <= done:
            raise UserError(f"train.epochs counts the {done} epochs of {self.folder.path} too. Set it above {done}.")

    def last_checkpoint(self, template: TrainState) -> Items:
        """Its final state, fitted to the new run, which may differ in its average and its accumulation."""
        items = Checkpoints(self.folder.path).restore(say)
        if items is None or len(items["progress"]["history"]) != self.record["settings"]["train.epochs"]:
            raise UserError(f"continue_from: the last checkpoint of {self.folder.path} is missing or damaged.")
        saved = items["state"]

        def fitted(name: str, like: Any) -> np.ndarray:
            if name.startswith("pending."):
                return np.zeros(like.shape, like.dtype)
            array = saved.get(name, saved.get(name.replace("average.", "variables.", 1)))
            if array is None or array.shape != like.shape:
                remedy = "Keep the model's code, the optimiser's groups, and whether it has momentum and weight decay."
                raise UserError(f"Cannot continue from {self.folder.path}: it has no {name} of this shape. {remedy}")
            return array

        return items | {"state": {name: fitted(name, like) for name, like in by_name(template).items()}}
