"""Names for array shapes, and the rule for precision.

N is the batch, H and W are height and width, C and K are input and output channels, and R and S are a window's
height and width. A transformer has T tokens, and splits their channels among heads of D each.
"""

from typing import Annotated

import jax
import jax.numpy as jnp

Images = Annotated[jax.Array, "N H W C"]
Filters = Annotated[jax.Array, "R S C K"]
Windows = Annotated[jax.Array, "N H W R*S C"]
Tokens = Annotated[jax.Array, "N T C"]
Heads = Annotated[jax.Array, "N T heads D"]
Features = Annotated[jax.Array, "N C"]
Matrix = Annotated[jax.Array, "C K"]
PerChannel = Annotated[jax.Array, "C"]
PerExample = Annotated[jax.Array, "N"]


def widen(x: jax.Array) -> jax.Array:
    """Cast to at least float32. bfloat16 keeps 8 bits, too few for a long sum."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def is_float(x: jax.Array) -> bool:
    """Return True if `x` can have a gradient. Labels and masks cannot."""
    return jnp.issubdtype(jnp.result_type(x), jnp.floating)


def channel_sum(x: jax.Array) -> PerChannel:
    """Sum over every axis but the last."""
    return widen(x).sum(axis=tuple(range(x.ndim - 1)))


def spread(values: PerChannel, like: jax.Array) -> jax.Array:
    """Repeat one value per channel over the shape of `like`. Its backward is `channel_sum`."""
    return jnp.broadcast_to(values, like.shape)
