"""Adding a bias, for a GPU."""

import jax

from resflax.ops.arrays import PerChannel, spread


def add_bias(x: jax.Array, bias: PerChannel) -> jax.Array:
    """Add in the precision of `x`. One kernel can cast many layers' biases, where each would otherwise be copied."""
    return x + spread(bias.astype(x.dtype), x)
