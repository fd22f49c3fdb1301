"""12. Extra: attention."""

import numpy as np
from numpy import ndarray as Array

from .p06_softmax import softmax


def attention(q: Array, k: Array, v: Array) -> Array:
    return softmax(q @ k.mT / np.sqrt(q.shape[-1])) @ v


def attention_backward(dy: Array, q: Array, k: Array, v: Array) -> tuple[Array, Array, Array]:
    root = np.sqrt(q.shape[-1])
    p, dp = softmax(q @ k.mT / root), dy @ v.mT
    dscores = p * (dp - (dp * p).sum(-1, keepdims=True)) / root
    return dscores @ k, dscores.mT @ q, p.mT @ dy
