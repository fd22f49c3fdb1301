"""Puts trained weights into a new network."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from resflax.errors import UserError
from resflax.models.network import Variables
from resflax.models.vit import resized_positions
from resflax.models.weights import Arrays, by_name, shaped_like
from resflax.ops.rules import Ops

POSITIONS = "params.body.embedding.positions"


class Start(NamedTuple):
    """Trained weights to start from, and how to fit them in."""

    arrays: Arrays
    head_columns: Sequence[int] | None = None
    """To keep the head: each class's number among those that it was trained on."""
    is_partial: bool = False
    """Whether the network has parts of its own, so that only the arrays that match in name and shape are taken."""


def layer_of(name: str) -> str:
    """Return the layer that an array belongs to: `body.head` for `params.body.head.kernel`."""
    return name.partition(".")[2].rpartition(".")[0]


def fitted(fresh: dict[str, Any], start: Start, head: str) -> dict[str, Any]:
    """Return the trained arrays that have a place among the `fresh` ones, brought to its shape."""
    trained: dict[str, Any] = {name: x for name, x in start.arrays.items() if layer_of(name) != head}
    if start.head_columns is not None:
        columns = jnp.array(start.head_columns)
        trained |= {name: jnp.take(x, columns, axis=-1) for name, x in start.arrays.items() if layer_of(name) == head}
    if POSITIONS in trained and POSITIONS in fresh and trained[POSITIONS].shape != fresh[POSITIONS].shape:
        trained[POSITIONS] = resized_positions(jnp.asarray(trained[POSITIONS]), fresh[POSITIONS].shape[:2], Ops())
    theirs = {name: x.shape for name, x in trained.items()}
    ours = {name: x.shape for name, x in fresh.items() if layer_of(name) != head or start.head_columns is not None}
    unlike = sorted(name for name, _ in ours.items() ^ theirs.items() if not start.is_partial or layer_of(name) == head)
    if unlike:
        shapes = f"{theirs.get(unlike[0], 'missing')} there and {ours.get(unlike[0], 'missing')} here"
        raise UserError(f"init_from: the weights do not fit this model at this image size: {unlike[0]} is {shapes}.")
    return {name: jnp.asarray(trained[name]) for name, _ in ours.items() & theirs.items()}


def load_pretrained(fresh: Variables, start: Start, head: str) -> Variables:
    """Copy the trained arrays into the `fresh` variables. The layer `head` starts at zero, unless it is kept.

    A random head would send large and meaningless gradients into the trained body.
    """
    arrays = by_name(fresh)
    zeros = {name: jnp.zeros_like(x) for name, x in arrays.items() if layer_of(name) == head and "params." in name}
    return shaped_like(fresh, arrays | zeros | fitted(arrays, start, head))
