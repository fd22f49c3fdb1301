"""He's shortcut without parameters, for a block that changes the size or the width."""

import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Images
from resflax.ops.windows import slides, windows_backward


def pad_shortcut(x: Images, *, features: int, stride: int) -> Images:
    """Take every `stride`-th pixel, and add channels of zeros up to `features`."""
    sampled = lax.slice(x, (0, 0, 0, 0), x.shape, (1, stride, stride, 1))
    return jnp.pad(sampled, ((0, 0), (0, 0), (0, 0), (0, features - x.shape[-1])))


def pad_shortcut_backward(dy: Images, x: Images, *, features: int, stride: int) -> Images:
    """Drop the added channels and return the rest to their pixels, each of which was a 1x1 window."""
    return windows_backward(dy[:, :, :, None, : x.shape[-1]], *slides(x, 1, stride, "valid"))
