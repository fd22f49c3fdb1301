"""6. Softmax and cross-entropy.

Softmax turns each row of logits into probabilities, and the loss is the mean surprise at the true classes:

    p[n, k] = exp(logits[n, k]) / sum over j of exp(logits[n, j])
    loss    = mean over n of  -log p[n, labels[n]]

Logits of 1,000 do occur, and both functions must give the right finite answer for them. What can be done to a row
without changing its probabilities?

The loss is one number, so its `dy` is one number too. It need not be 1. Labels are integers and have no gradient.
"""

import numpy as np
from numpy import ndarray as Array


def softmax(logits: Array) -> Array:
    """Return the probabilities, along the last axis."""
    raise NotImplementedError


def cross_entropy(logits: Array, labels: Array) -> Array:
    """Take logits (N, K) and labels (N,) to the loss."""
    raise NotImplementedError


def cross_entropy_backward(dy: Array, logits: Array, labels: Array) -> Array:
    """Return dlogits."""
    raise NotImplementedError
