"""Initial weights, by the values of `model.init`. Filters have four axes and dense weights two."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.nn import initializers


def tutorial_uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Uniform within 0.01 of zero for filters, and within 0.1 for dense weights."""
    limit = 0.01 if len(shape) == 4 else 0.1
    return jax.random.uniform(key, shape, minval=-limit, maxval=limit)


def identity(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Filter c passes channel c through unchanged, so a deep network starts out shallow (Jordan 2024).

    Filters beyond the last channel are small and random. So are dense weights, which leaves the logits near zero.
    """
    fan_in = math.prod(shape[:-1])
    if len(shape) != 4:
        return jax.random.normal(key, shape) / fan_in
    rows, cols, channels, filters = shape
    passing = jnp.zeros(shape).at[(rows - 1) // 2, (cols - 1) // 2].set(jnp.eye(channels, filters))
    random = jax.random.uniform(key, shape, minval=-1, maxval=1) / math.sqrt(fan_in)
    return jnp.concatenate([passing[..., :channels], random[..., channels:]], axis=-1)


INITIALIZERS: dict[str, Callable[..., jax.Array]] = {
    "he": initializers.variance_scaling(2.0, "fan_in", "normal"),
    "glorot": initializers.glorot_uniform(),
    "small": initializers.truncated_normal(0.02),
    "zeros": initializers.zeros,
    "identity": identity,
    "tutorial": tutorial_uniform,
}
