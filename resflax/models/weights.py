"""The names under which arrays are saved."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def by_name(tree: Any) -> dict[str, Any]:
    """A tree's arrays under names such as `params.body.head.kernel`, which depend on no library's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def shaped_like(template: Any, arrays: Mapping[str, Any]) -> Any:
    """The inverse of `by_name`."""
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in by_name(template)])


def weights_sha256(variables: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(by_name(variables).items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()
