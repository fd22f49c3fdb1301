"""6. Softmax and cross-entropy."""

import numpy as np
from numpy import ndarray as Array


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def cross_entropy(logits: Array, labels: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return (np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).mean()


def cross_entropy_backward(dy: Array, logits: Array, labels: Array) -> Array:
    is_true = np.arange(logits.shape[1]) == labels[:, None]
    return dy * (softmax(logits) - is_true) / len(labels)
