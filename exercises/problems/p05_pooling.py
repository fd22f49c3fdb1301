"""5. Pooling.

Pooling cuts each channel of an image into squares of `window` by `window` pixels that do not overlap, and keeps one
number from each: its mean or its largest. Rows and columns left over at the bottom and right are dropped.

Equal values are common after a ReLU. Where several pixels tie for the largest, the first in reading order is the
winner, and the others are treated as losers.
"""

import numpy as np
from numpy import ndarray as Array

from .p03_patches import patches, patches_backward


def avg_pool(x: Array, window: int) -> Array:
    """Take x (N, H, W, C) to y (N, H // window, W // window, C)."""
    raise NotImplementedError


def avg_pool_backward(dy: Array, x: Array, window: int) -> Array:
    """Return dx."""
    raise NotImplementedError


def max_pool(x: Array, window: int) -> Array:
    """Take x (N, H, W, C) to y (N, H // window, W // window, C)."""
    raise NotImplementedError


def max_pool_backward(dy: Array, x: Array, window: int) -> Array:
    """Return dx."""
    raise NotImplementedError
