"""11. Extra: layer normalisation.

This is the formula of problem 8, but the mean and the variance are taken over the last axis alone: over the channels
of one token of one example. The scale and the bias still have one number for each channel.

Which sums change their axes, and which do not? Look closely at where the scale may stand.
"""

import numpy as np
from numpy import ndarray as Array


def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    """Take x (N, T, C), scale (C,) and bias (C,) to y, shaped like x."""
    raise NotImplementedError


def layer_norm_backward(dy: Array, x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    """Return dx, dscale and dbias."""
    raise NotImplementedError
