"""8. Batch normalisation.

Each channel is brought to a mean of 0 and a variance of 1, and then given a scale and a bias of its own:

    y = scale * (x - mean) / sqrt(variance + 1e-5) + bias

A channel's mean and variance are taken over every example, row and column of the batch. The variance divides by their
number, and not by one less.

The mean and the variance depend on x too, so each input affects every output of its channel. Draw the graph from x to
y, and count the paths. To test your formula: what should happen to y if a constant is added to a whole channel?
"""

import numpy as np
from numpy import ndarray as Array


def batch_norm(x: Array, scale: Array, bias: Array) -> Array:
    """Take x (N, H, W, C), scale (C,) and bias (C,) to y, shaped like x."""
    raise NotImplementedError


def batch_norm_backward(dy: Array, x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    """Return dx, dscale and dbias."""
    raise NotImplementedError
