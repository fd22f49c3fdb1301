"""Activations act on each element alone, so each backward is `dy` times the slope at the input."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import widen


def tanh(x: jax.Array) -> jax.Array:
    return jnp.tanh(x)


def tanh_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    return dy * (1 - jnp.tanh(x) ** 2)


def relu(x: jax.Array) -> jax.Array:
    # Not `maximum(x, 0)`, whose slope at 0 is a half. Written this way round so that a NaN stays a NaN.
    return jnp.where(x <= 0, 0, x)


def relu_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.where(x <= 0, 0, dy)


def normal_cdf(x: jax.Array) -> jax.Array:
    return (1 + lax.erf(x / math.sqrt(2))) / 2


def normal_pdf(x: jax.Array) -> jax.Array:
    return jnp.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def gelu(x: jax.Array) -> jax.Array:
    """x times the chance that a standard normal variable is below x: the exact form."""
    wide = widen(x)
    return (wide * normal_cdf(wide)).astype(x.dtype)


def gelu_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    """Differentiate x * Φ(x) by the product rule."""
    wide = widen(x)
    return (widen(dy) * (normal_cdf(wide) + wide * normal_pdf(wide))).astype(x.dtype)


def sigmoid(x: jax.Array) -> jax.Array:
    """The logistic function, 1 / (1 + exp(-x))."""
    return lax.logistic(widen(x)).astype(x.dtype)


def sigmoid_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    """The slope is exp(-x) / (1 + exp(-x))^2, which is s * (1 - s) for the output s."""
    s = lax.logistic(widen(x))
    return (widen(dy) * s * (1 - s)).astype(x.dtype)


def silu(x: jax.Array) -> jax.Array:
    """x times the logistic function s(x) = 1 / (1 + exp(-x))."""
    wide = widen(x)
    return (wide * lax.logistic(wide)).astype(x.dtype)


def silu_backward(dy: jax.Array, x: jax.Array) -> jax.Array:
    """Differentiate x * s, for the sigmoid s, by the product rule. The slope of s is s * (1 - s)."""
    wide = widen(x)
    s = lax.logistic(wide)
    return (widen(dy) * s * (1 + wide * (1 - s))).astype(x.dtype)
