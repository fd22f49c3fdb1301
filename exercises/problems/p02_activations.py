"""2. Activations.

An activation acts on each number alone, whatever the array's shape. ReLU is max(x, 0). It has no slope at exactly 0,
and the convention is to give it a slope of 0 there.

Each backward is given the activation's input, and not its output.
"""

import numpy as np
from numpy import ndarray as Array


def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent of each number."""
    raise NotImplementedError


def tanh_backward(dy: Array, x: Array) -> Array:
    """Return dx."""
    raise NotImplementedError


def relu(x: Array) -> Array:
    """Return each number, or 0 if it is negative."""
    raise NotImplementedError


def relu_backward(dy: Array, x: Array) -> Array:
    """Return dx."""
    raise NotImplementedError
