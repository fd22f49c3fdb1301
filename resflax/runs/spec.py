"""Gathers what a config refers to: its data, its code and any weights to start from. Together they identify a run."""

import dataclasses
import os
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import jax
from ml_collections import ConfigDict

from resflax import __version__, hardware
from resflax.config import release
from resflax.config.kinds import Suggested
from resflax.config.loading import as_json, changed, flatten
from resflax.data.dataset import Dataset
from resflax.data.preparation import Preparation
from resflax.data.shapes import Wanted
from resflax.data.sources import load_dataset
from resflax.errors import UserError
from resflax.models.pretrained.transfer import Start
from resflax.runs import identity
from resflax.runs.announcement import announce_data
from resflax.runs.compiler_check import trusted_task
from resflax.runs.continuation import Parent
from resflax.runs.finetuning import Pretrained
from resflax.runs.folder import FORMAT_VERSION
from resflax.runs.identity import Record
from resflax.runtime import hosts
from resflax.runtime.log import say
from resflax.training.task import Task, make_task

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


@dataclasses.dataclass(frozen=True)
class RunSpec:
    config: ConfigDict
    """With the architecture of any pretrained weights, and the split of any run that it continues."""
    data: Dataset
    pretrained: Pretrained | None
    parent: Parent | None
    record: Record

    def with_seed(self, seed: int) -> Self:
        record = self.record | {"settings": self.record["settings"] | {"seed": seed}}
        return dataclasses.replace(self, config=changed(self.config, {"seed": seed}), record=record)

    def make_task(self) -> Task:
        return trusted_task(lambda device: make_task(self.config, self.data, self.start(), device), self.record)

    def start(self) -> Start | None:
        return self.pretrained.start(self.config, self.data.class_names) if self.pretrained else None


def specify(
    config: ConfigDict,
    arrays: Any = None,
    config_file: Path | None = None,
    others: Iterable[RunSpec] = (),
    rule: Preparation | None = None,
) -> RunSpec:
    """Load what a checked config refers to, with `arrays` in place of `data.source` if they are given.

    Data and weights that one of the `others` has loaded already are shared with it. A saved run gives its `rule`.
    """
    hardware.prepare_process()
    hardware.require_backend()
    parent = Parent(config.continue_from) if config.continue_from else None
    config = parent.with_split(config) if parent else config
    others = [other for other in others if other.config.init_from == config.init_from]
    pretrained = others[0].pretrained if others else Pretrained(config.init_from) if config.init_from else None
    config = pretrained.with_architecture(config) if pretrained else config
    data = next((other.data for other in others if other.config.data == config.data), None)
    if data is None:
        wanted, seen = (pretrained.wanted, pretrained.seen) if pretrained else (Wanted(), [])
        rule = rule or (Preparation.of(parent.record) if parent else None)
        data = load_dataset(config.data, arrays, wanted._replace(saved=rule), seen)
        announce_data(data, offer_weights=config.loss.class_weights is None)
    assert data.preparation
    config = with_batch_that_fits(config, len(data.train.labels))
    settings = flatten(config) | ({} if arrays is None else {"data.source": None})
    paths = {"config": config_file, "continue_from": config.continue_from, "init_from": config.init_from}
    record = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "class_names": data.class_names,
        **data.preparation.saved(),
        "data_fingerprint": data.fingerprint,
        "data_path": data.path,
        "data_notes": data.notes,
        "code_fingerprints": identity.code_fingerprints(settings),
        "resflax_edits": release.edits(),
        "parent_sha256": parent.weights_sha256 if parent else None,
        "parent_fingerprint": parent.fingerprint if parent else None,
        "init_sha256": pretrained.sha256 if pretrained else None,
        "paths": {name: found for name, path in paths.items() if path and (found := full_path(path))},
        "versions": {"resflax": __version__} | {name: metadata.version(name) for name in LIBRARIES},
    }
    spec = RunSpec(config, data, pretrained, parent, as_json(record))
    require_same_on_every_host(spec.record)
    if parent:
        parent.require_continuable(spec.record)
    return spec


def with_batch_that_fits(config: ConfigDict, examples: int) -> ConfigDict:
    """Lower a batch size that the user did not choose, if there are too few images for it."""
    size, shares = config.train.batch_size, jax.device_count() * config.train.accumulate
    if not isinstance(size, Suggested) or not shares <= examples < size:
        return config
    fitting = examples - examples % shares
    say(f"There are only {examples:,} training images, so the batch is {fitting} in place of {size}.")
    return changed(config, {"train.batch_size": Suggested(fitting)})


def full_path(path: str | os.PathLike[str]) -> str | None:
    """Return the absolute path of a local file or folder, and None for a bucket's address or a name on the hub."""
    local = Path(path).expanduser()
    return str(local.resolve()) if local.exists() else None


def require_same_on_every_host(record: Record) -> None:
    changes = identity.differences(hosts.broadcast_from_host0(lambda: record), record)
    if hosts.all_max(len(changes))[0]:
        detail = f" Beside the first, in this one {'; '.join(changes)}." if changes else ""
        raise UserError(f"The processes were given different runs.{detail} Give each the same config and data.")
