"""Puts trained weights into a new network, all but its head."""

import jax.numpy as jnp

from resflax.errors import UserError
from resflax.models.network import Variables
from resflax.models.weights import Arrays, by_name, shaped_like


def layer_of(name: str) -> str:
    """Return the layer that an array belongs to: `body.head` for `params.body.head.kernel`."""
    return name.partition(".")[2].rpartition(".")[0]


def load_pretrained(fresh: Variables, trained: Arrays, head: str) -> Variables:
    """Copy `trained` into the `fresh` variables, except for the layer `head`, which starts at zero.

    A random head would send large and meaningless gradients into the trained body.
    """
    arrays = by_name(fresh)
    ours, theirs = ({name: x.shape for name, x in a.items() if layer_of(name) != head} for a in (arrays, trained))
    if unlike := sorted(name for name, _ in ours.items() ^ theirs.items()):
        shapes = f"{theirs.get(unlike[0], 'missing')} there and {ours.get(unlike[0], 'missing')} here"
        raise UserError(f"init_from: the weights do not fit this model at this image size: {unlike[0]} is {shapes}.")
    new = {name: jnp.zeros_like(x) for name, x in arrays.items() if name not in ours and name.startswith("params.")}
    return shaped_like(fresh, arrays | new | {name: jnp.asarray(trained[name]) for name in ours})
