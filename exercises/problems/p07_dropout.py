"""7. Dropout.

In training, dropout sets each number to zero with probability `rate`. The draw has been made for you: `keep` is shaped
like x, and is True for the numbers that stay.

At test time nothing is dropped and nothing is scaled. So scale the numbers that stay, in such a way that each output's
mean over all draws equals its input. This is called inverted dropout.
"""

import numpy as np
from numpy import ndarray as Array


def dropout(x: Array, keep: Array, rate: float) -> Array:
    """Return y, shaped like x."""
    raise NotImplementedError


def dropout_backward(dy: Array, x: Array, keep: Array, rate: float) -> Array:
    """Return dx."""
    raise NotImplementedError
