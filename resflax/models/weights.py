"""A network's arrays by name, and as a safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from resflax.config.loading import as_json
from resflax.data.preparation import Preparation
from resflax.errors import UserError, first_line

Arrays = dict[str, np.ndarray]
"""A network's variables, by names such as `params.body.head.kernel`."""
METADATA = ("settings", "image_shape", "class_names")


class Weights(NamedTuple):
    arrays: Arrays
    settings: dict[str, Any]
    """The settings of the `model` and `test` sections."""
    preparation: Preparation
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, record: Mapping[str, Any], arrays: Arrays) -> "Weights":
        """Pair `arrays` with what a run's `config.json` says of their network."""
        settings = {key: value for key, value in record["settings"].items() if key.startswith(("model.", "test."))}
        return cls(arrays, as_json(settings), Preparation.of(record), tuple(record["class_names"]))

    @classmethod
    def from_metadata(cls, arrays: Arrays, metadata: Mapping[str, str]) -> "Weights":
        return cls.of(
            {name: json.loads(metadata[name]) for name in (*METADATA, "preparation") if name in metadata}, arrays
        )

    def to_bytes(self) -> bytes:
        metadata = {"settings": json.dumps(self.settings), "class_names": json.dumps(self.class_names)}
        return safetensors.numpy.save(
            {name: np.asarray(x, order="C") for name, x in self.arrays.items()},
            metadata | self.preparation.metadata(),
        )


def read_safetensors(content: bytes, name: object) -> tuple[Arrays, dict[str, str]]:
    """Return the arrays and the metadata in the bytes of the file `name`."""
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(
            f"{name} is not a safetensors file that NumPy reads ({first_line(error)}). Pickles are never loaded."
        ) from error
    return arrays, json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}


def by_name(tree: Any) -> dict[str, Any]:
    """Return a tree's arrays under names such as `params.body.head.kernel`, which depend on no library's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def shaped_like(template: Any, arrays: Mapping[str, Any]) -> Any:
    """Put named `arrays` into a tree with the structure of `template`. This undoes `by_name`."""
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in by_name(template)])


def weights_sha256(variables: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(by_name(variables).items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()
