"""A frozen first layer that whitens patches of the image (Page 2019, Jordan 2024).

Neighbouring pixels are nearly equal, so almost all of a patch's variance lies along one direction, and gradient
descent is slow to find the edges that lie along the others. This layer gives every direction the same variance.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.nn import initializers
from jax.typing import DTypeLike

from resflax.models.layers import Layers
from resflax.ops.arrays import Filters, Images
from resflax.ops.patches import patches
from resflax.ops.windows import slides

SIDE = 2
EPSILON = 5e-4
"""Added to each variance, so that directions which hold only noise are not blown up."""
IMAGES = 1000
"""Enough to estimate so small a matrix."""


def whitening_filters(x: Images) -> Filters:
    """Return each principal direction of the patches over its deviation, and then the negatives of those.

    The activation keeps mostly what is positive, so without the negatives it would lose half of the signal.
    """
    rows = patches(x, *slides(x, SIDE, 1, "valid"))
    variances, directions = jnp.linalg.eigh(jnp.matmul(rows.T, rows, precision="highest") / len(rows))
    filters = directions / jnp.sqrt(jnp.maximum(variances, 0) + EPSILON)[None]
    return jnp.concatenate([filters, -filters], axis=1).reshape(SIDE, SIDE, x.shape[-1], -1)


class Whitening(nn.Module):
    """The filters are measured once, on the images given to `init`. Only the bias is trained."""

    layers: Layers
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Images) -> Images:
        ops = self.layers.ops
        w = self.variable("constants", "kernel", lambda: whitening_filters(x[:: max(len(x) // IMAGES, 1)])).value
        y = ops.conv(x.astype(self.dtype), w.astype(self.dtype), padding="valid")
        return self.layers.activate(ops.add_bias(y, self.param("bias", initializers.zeros, w.shape[-1])))
