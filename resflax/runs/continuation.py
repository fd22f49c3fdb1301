"""`continue_from`: a new, longer run that takes up where a finished one ended."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from resflax.config.loading import changed, checked, flatten
from resflax.config.settings import SETTINGS
from resflax.errors import UserError
from resflax.models.weights import by_name
from resflax.runs import identity
from resflax.runs.checkpoints import Checkpoints, Items
from resflax.runs.folder import RunFolder
from resflax.runs.identity import Record
from resflax.runs.location import Location
from resflax.runs.migration import settings_of
from resflax.runtime import hosts
from resflax.runtime.log import warn
from resflax.training.state import TrainState

SPLIT = [
    key for key in SETTINGS if key.startswith("data.") and key not in ("data.source", "data.manual_dir", "data.stream")
]
MUST_MATCH = ("model.", "data.", "the data", "the list", "optimizer.name", "train.batch_size")


class Parent:
    """The finished run that a new one continues. Opening it imports nothing that it names."""

    def __init__(self, path: str) -> None:
        self.folder = RunFolder(Location.of(path))
        saved: list[Any] = hosts.broadcast_from_host0(
            lambda: [self.folder.record(), self.folder.summary(), self.folder.fingerprint()]
        )
        record, summary, self.fingerprint = saved
        if not (record and summary):
            problem = "has not finished. Run its own command again first" if record else "holds no run"
            raise UserError(f"continue_from: {path} {problem}.")
        self.record, self.weights_sha256 = record, summary["weights_sha256"]
        self.epochs = summary.get("stopped_at_epoch", record["settings"]["train.epochs"])

    def with_split(self, config: ConfigDict) -> ConfigDict:
        """Return `config` with this run's split wherever it asks for none of its own."""
        flat, saved = flatten(config), settings_of(self.record)
        return checked(changed(config, {key: saved[key] for key in SPLIT if flat[key] == SETTINGS[key].default}))

    def require_continuable(self, child: Record) -> None:
        if changes := [text for text in identity.differences(self.record, child) if text.startswith(MUST_MATCH)]:
            raise UserError(f"Cannot continue from {self.folder.path}: {'; '.join(changes)}. These must stay the same.")
        done = self.epochs
        if child["settings"]["train.epochs"] <= done:
            raise UserError(f"train.epochs counts the {done} epochs of {self.folder.path} too. Set it above {done}.")

    def last_checkpoint(self, template: TrainState) -> Items:
        """Return the final checkpoint, fitted to the new run, which may differ in its average and its accumulation."""
        items = Checkpoints(self.folder.path).restore(warn)
        if items is None or len(items["progress"]["history"]) != self.epochs:
            raise UserError(f"continue_from: the last checkpoint of {self.folder.path} is missing or damaged.")
        saved = dict(items["state"])
        for name, like in by_name(template._replace(metric_sums={}, accumulated=None, errors=None)).items():
            array = saved.get(name, saved.get(name.replace("average.", "variables.", 1)))
            if array is None or array.shape != like.shape:
                remedy = "Keep the model's code, the optimiser's groups, and whether it has momentum and weight decay."
                raise UserError(f"Cannot continue from {self.folder.path}: it has no {name} of this shape. {remedy}")
            saved[name] = array
        if template.errors is not None:
            saved.setdefault("errors", np.ones(template.errors.shape, template.errors.dtype))
        return items | {"state": saved}
