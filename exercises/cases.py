"""What each answer is tried on, and a forward pass in JAX to compare it with. Autodiff gives the gradients."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from resflax.ops import tutorial
from resflax.ops.activations import relu
from resflax.ops.conv import conv
from resflax.ops.dense import dense
from resflax.ops.dropout import dropout
from resflax.ops.group_norm import layer_norm
from resflax.ops.loss import cross_entropy
from resflax.ops.norm import batch_norm
from resflax.ops.pool import avg_pool, max_pool

random = np.random.default_rng(0)


class Function(NamedTuple):
    name: str
    reference: Callable[..., Any]
    cases: dict[str, tuple[Any, ...]]
    """Arguments, under a few words that say what is special about them."""
    gradients: tuple[str, ...] = ()
    """What its backward returns, which is the gradients of its first arguments. If nothing, it has no backward."""


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape)


def patches(x: jax.Array, rows: int, cols: int) -> jax.Array:
    flat = lax.conv_general_dilated_patches(
        x, (rows, cols), (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return jnp.moveaxis(flat.reshape(*flat.shape[:3], -1, rows, cols), 3, 5)


def block(x: jax.Array, w1: jax.Array, w2: jax.Array) -> jax.Array:
    norm = functools.partial(batch_norm, scale=jnp.ones(x.shape[-1]), bias=jnp.zeros(x.shape[-1]))
    return relu(x + norm(conv(relu(norm(conv(x, w1))), w2)))


def predict(filters: jax.Array, head: jax.Array, images: jax.Array) -> jax.Array:
    return jnp.tanh(conv(images, filters, padding="valid")).reshape(len(images), -1) @ head


def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return jax.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v


ANY = "random numbers"
ELEMENTS = {ANY: (normal(3, 5),), "exact zeros": (normal(2, 3, 4, 2).round(),)}
POOLING = {
    "windows that fill the image": (normal(2, 4, 6, 3), 2),
    "rows and columns left over": (normal(2, 7, 8, 2), 3),
    "ties": (normal(2, 4, 4, 3).round().clip(0), 2),
}
STRIDES = {
    f"a stride of {stride} and a padding of {padding}": (normal(2, 7, 8, 2), normal(3, 2, 2, 3), stride, padding)
    for stride, padding in ((1, 1), (2, 1), (2, 0), (3, 2))
}
LOGITS = {ANY: (normal(5, 3), np.array([0, 2, 1, 2, 2])), "huge logits": (1000 * normal(4, 3), np.array([0, 1, 2, 0]))}
KEPT = {f"a rate of {rate}": (normal(3, 4, 2), random.random((3, 4, 2)) > rate, rate) for rate in (0.5, 0.2)}
CNN = normal(3, 3, 1, 2), normal(24, 10) / 4, random.random((5, 5, 6, 1)), np.arange(5), normal(5, 3, 4, 2) > 0

PROBLEMS = {
    "p01_dense": [
        Function(
            "dense",
            lambda x, w, b: dense(x, w) + b[None],
            {ANY: (normal(5, 3), normal(3, 4), normal(4)), "square matrices": (normal(3, 3), normal(3, 3), normal(3))},
            ("dx", "dw", "db"),
        )
    ],
    "p02_activations": [Function("tanh", jnp.tanh, ELEMENTS, ("dx",)), Function("relu", relu, ELEMENTS, ("dx",))],
    "p03_patches": [
        Function("patches", patches, {ANY: (normal(2, 6, 7, 4), 3, 2)}, ("dx",)),
        Function(
            "conv",
            functools.partial(conv, padding="valid"),
            {ANY: (normal(2, 6, 7, 4), normal(3, 2, 4, 5))},
            ("dx", "dw"),
        ),
    ],
    "p04_stride": [Function("strided_conv", lambda x, w, t, p: conv(x, w, stride=t, padding=p), STRIDES, ("dx", "dw"))],
    "p05_pooling": [
        Function("avg_pool", lambda x, window: avg_pool(x, window=window), POOLING, ("dx",)),
        Function("max_pool", lambda x, window: max_pool(x, window=window), POOLING, ("dx",)),
    ],
    "p06_softmax": [
        Function(
            "softmax",
            jax.nn.softmax,
            {name: case[:1] for name, case in LOGITS.items()} | {"three axes": (normal(2, 3, 4),)},
        ),
        Function("cross_entropy", lambda *inputs: cross_entropy(*inputs).mean(), LOGITS, ("dlogits",)),
    ],
    "p07_dropout": [Function("dropout", lambda x, keep, rate: dropout(x, keep, rate=rate), KEPT, ("dx",))],
    "p08_batch_norm": [
        Function(
            "batch_norm",
            batch_norm,
            {
                ANY: (2 + 3 * normal(4, 3, 5, 2), normal(2), normal(2)),
                "a tiny variance": (normal(4, 3, 5, 2) / 1000, normal(2), normal(2)),
            },
            ("dx", "dscale", "dbias"),
        )
    ],
    "p09_residual": [
        Function(
            "block", block, {ANY: (normal(2, 4, 5, 3), normal(3, 3, 3, 3), normal(3, 3, 3, 3))}, ("dx", "dw1", "dw2")
        )
    ],
    "p10_cnn": [
        Function("predict", predict, {ANY: CNN[:3]}),
        Function(
            "loss",
            lambda filters, head, *batch: tutorial.loss(tutorial.Weights(filters, head), *batch),
            {ANY: CNN},
            ("dfilters", "dhead"),
        ),
        Function("sgd_step", lambda w, gradient, rate: w - rate * gradient, {ANY: (normal(3, 4), normal(3, 4), 0.2)}),
    ],
    "p11_layer_norm": [
        Function(
            "layer_norm",
            functools.partial(layer_norm, epsilon=1e-5),
            {ANY: (2 + 3 * normal(2, 3, 5), normal(5), normal(5))},
            ("dx", "dscale", "dbias"),
        )
    ],
    "p12_attention": [Function("attention", attention, {ANY: tuple(normal(3, 2, 5, 4))}, ("dq", "dk", "dv"))],
}
