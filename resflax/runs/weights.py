"""A trained network as a safetensors file, which every finished run holds and `export` writes."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from resflax.data.dataset import Shape
from resflax.data.resizing import preprocessing
from resflax.errors import UserError, first_line
from resflax.models.weights import weights_sha256
from resflax.runs.folder import Record, RunFolder
from resflax.runs.identity import as_json
from resflax.runs.location import Location

FILE = "weights.safetensors"
Arrays = dict[str, np.ndarray]
"""A network's variables, by names such as `params.body.head.kernel`."""


class Weights(NamedTuple):
    arrays: Arrays
    settings: dict[str, Any]
    """Those of the `model` and `test` sections."""
    image_shape: Shape
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, record: Record, arrays: Arrays) -> "Weights":
        settings = {key: value for key, value in record["settings"].items() if key.startswith(("model.", "test."))}
        return cls(arrays, as_json(settings), tuple(record["image_shape"]), tuple(record["class_names"]))

    def to_bytes(self) -> bytes:
        metadata = {name: json.dumps(value) for name, value in self._asdict().items() if name != "arrays"}
        return safetensors.numpy.save(
            {name: np.asarray(x, order="C") for name, x in self.arrays.items()},
            metadata | preprocessing(self.image_shape),
        )


def read_safetensors(content: bytes, name: object) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata."""
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(
            f"{name} is not a safetensors file that NumPy reads ({first_line(error)}). Pickles are never loaded."
        ) from error
    return arrays, json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}


def save_weights(folder: Location, weights: Weights) -> None:
    (folder / FILE).write(weights.to_bytes())


def evaluated_weights(items: dict[str, dict[str, Any]], finished: bool) -> Arrays:
    """The weights in a checkpoint that count: a finished run's best on validation, or else any average, or the last."""
    if finished and "best" in items:
        return items["best"]
    prefix = "average." if any(name.startswith("average.") for name in items["state"]) else "variables."
    return {name.removeprefix(prefix): x for name, x in items["state"].items() if name.startswith(prefix)}


def finished_run(folder: RunFolder) -> tuple[Record, dict[str, Any]]:
    """Its record and its summary."""
    if not (record := folder.record()):
        raise UserError(f"There is no run in {folder.path}. Give the folder that `train` named.")
    if not (summary := folder.summary()):
        raise UserError(f"{folder.path} has not finished. Run its own command again first.")
    return record, summary


def load_weights(folder: RunFolder, say: Callable[[str], None]) -> Weights:
    """The weights that a finished run scored. If their file is missing or damaged, its last checkpoint has them too."""
    record, summary = finished_run(folder)
    try:
        arrays = read_safetensors((folder.path / FILE).read() or b"", FILE)[0]
    except UserError:
        arrays = {}
    if weights_sha256(arrays) != summary["weights_sha256"]:
        from resflax.runs.checkpoints import Checkpoints  # Orbax is slow to import.

        items = Checkpoints(folder.path).restore(say)
        arrays = evaluated_weights(items, finished=True) if items else {}
        if weights_sha256(arrays) != summary["weights_sha256"]:
            raise UserError(f"The weights that {folder.path} scored are missing or damaged. Copy the folder again.")
    return Weights.of(record, arrays)
