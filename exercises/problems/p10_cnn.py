"""10. A network that learns.

The tutorial CNN has one convolution, as in problem 3, and one dense layer with no bias:

    images -> convolution by filters -> tanh -> dropout at a rate of 0.5 -> flatten -> dense by head -> cross-entropy

The shapes are images (N, H, W, C), filters (R, S, C, K), head (features, classes) and labels (N,).
To flatten is to reshape each example to one row. `keep` is dropout's draw, shaped like the convolution's output.

Once this problem passes, `python -m exercises train` trains the network on 1,000 handwritten digits, with your
functions and nothing else. It should end at about 86% on 10,000 digits that it has never seen.
"""

import numpy as np
from numpy import ndarray as Array

from .p01_dense import dense, dense_backward
from .p02_activations import tanh, tanh_backward
from .p03_patches import conv, conv_backward
from .p06_softmax import cross_entropy, cross_entropy_backward
from .p07_dropout import dropout, dropout_backward


def predict(filters: Array, head: Array, images: Array) -> Array:
    """Return the logits at test time, when there is no dropout."""
    raise NotImplementedError


def loss(filters: Array, head: Array, images: Array, labels: Array, keep: Array) -> Array:
    """Return the loss in training."""
    raise NotImplementedError


def loss_backward(
    dy: Array, filters: Array, head: Array, images: Array, labels: Array, keep: Array
) -> tuple[Array, Array]:
    """Return dfilters and dhead."""
    raise NotImplementedError


def sgd_step(weights: Array, gradient: Array, rate: float) -> Array:
    """Return the weights after one step of gradient descent, at the learning rate `rate`."""
    raise NotImplementedError
