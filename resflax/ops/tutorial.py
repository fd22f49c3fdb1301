"""The tutorial CNN from pixels to weight update, with the chain rule written out and no autodiff.

    images -> convolution -> tanh -> dropout -> flatten -> dense -> cross-entropy -> mean

`configs/mnist_cnn.py` trains the same network through the general training loop.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from resflax.ops.activations import tanh, tanh_backward
from resflax.ops.arrays import Features, Filters, Images, Matrix, PerExample
from resflax.ops.dense import dense, dense_backward
from resflax.ops.dropout import dropout, dropout_backward
from resflax.ops.loss import cross_entropy, cross_entropy_backward, mean, mean_backward
from resflax.ops.patches import patch_conv, patch_conv_backward

DROPOUT = 0.5


class Weights(NamedTuple):
    filters: Filters
    head: Matrix


class Activations(NamedTuple):
    convolved: Images
    activated: Images
    features: Features
    logits: Features


def forward(weights: Weights, images: Images, keep: Images) -> Activations:
    """Run the network with the dropout mask `keep`, and return what each layer produced."""
    convolved = patch_conv(images, weights.filters, padding="valid")
    activated = tanh(convolved)
    features = dropout(activated, keep, rate=DROPOUT).reshape(len(images), -1)
    return Activations(convolved, activated, features, dense(features, weights.head))


def loss(weights: Weights, images: Images, labels: PerExample, keep: Images) -> jax.Array:
    return mean(cross_entropy(forward(weights, images, keep).logits, labels))


def backward(weights: Weights, images: Images, labels: PerExample, keep: Images) -> Weights:
    """Compute the gradient of `loss` by visiting the layers in reverse, each with the input that it saw."""
    convolved, activated, features, logits = forward(weights, images, keep)
    dlosses = mean_backward(jnp.ones(()), cross_entropy(logits, labels))
    dlogits = cross_entropy_backward(dlosses, logits, labels)
    dfeatures, dhead = dense_backward(dlogits, features, weights.head)
    dactivated = dropout_backward(dfeatures.reshape(activated.shape), activated, keep, rate=DROPOUT)
    dconvolved = tanh_backward(dactivated, convolved)
    _, dfilters = patch_conv_backward(dconvolved, images, weights.filters, padding="valid")
    return Weights(dfilters, dhead)


def sgd_step(weights: Weights, images: Images, labels: PerExample, keep: Images, rate: float) -> Weights:
    """Move the weights against the gradient."""
    gradient = backward(weights, images, labels, keep)
    return Weights(weights.filters - rate * gradient.filters, weights.head - rate * gradient.head)
