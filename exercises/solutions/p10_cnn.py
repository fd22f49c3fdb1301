"""10. A network that learns."""

import numpy as np
from numpy import ndarray as Array

from .p01_dense import dense, dense_backward
from .p02_activations import tanh, tanh_backward
from .p03_patches import conv, conv_backward
from .p06_softmax import cross_entropy, cross_entropy_backward
from .p07_dropout import dropout, dropout_backward


def predict(filters: Array, head: Array, images: Array) -> Array:
    features = tanh(conv(images, filters)).reshape(len(images), -1)
    return dense(features, head, np.zeros(head.shape[1], head.dtype))


def loss(filters: Array, head: Array, images: Array, labels: Array, keep: Array) -> Array:
    features = dropout(tanh(conv(images, filters)), keep, 0.5).reshape(len(images), -1)
    return cross_entropy(dense(features, head, np.zeros(head.shape[1], head.dtype)), labels)


def loss_backward(
    dy: Array, filters: Array, head: Array, images: Array, labels: Array, keep: Array
) -> tuple[Array, Array]:
    convolved, bias = conv(images, filters), np.zeros(head.shape[1], head.dtype)
    activated = tanh(convolved)
    features = dropout(activated, keep, 0.5).reshape(len(images), -1)
    dlogits = cross_entropy_backward(dy, dense(features, head, bias), labels)
    dfeatures, dhead, _ = dense_backward(dlogits, features, head, bias)
    dactivated = dropout_backward(dfeatures.reshape(activated.shape), activated, keep, 0.5)
    return conv_backward(tanh_backward(dactivated, convolved), images, filters)[1], dhead


def sgd_step(weights: Array, gradient: Array, rate: float) -> Array:
    return weights - rate * gradient
