"""Dense, normalisation, activations and dropout."""

import functools
import math

import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resflax.ops import activations, dense, dropout, norm
from tests.helpers import assert_backward, assert_close, normal

pytestmark = pytest.mark.usefixtures("float64")
sizes = st.integers(1, 5)
shapes = st.tuples(sizes, sizes) | st.tuples(sizes, sizes, sizes, sizes)


@given(sizes, sizes, sizes)
def test_dense(batch, inputs, outputs):
    x, w, bias = normal(batch, inputs), normal(inputs, outputs, seed=1), normal(outputs)
    y = dense.add_bias(dense.dense(x, w), bias)
    assert_close(y, nn.Dense(outputs).apply({"params": {"kernel": w, "bias": bias}}, x))
    assert_close(y, np.array([[sum(row * column) + b for column, b in zip(w.T, bias, strict=True)] for row in x]))
    assert_backward(dense.dense, dense.dense_backward, x, w)


@given(shapes)
def test_add_bias(shape):
    assert_backward(dense.add_bias, dense.add_bias_backward, normal(*shape), normal(shape[-1]))


@given(shapes, st.sampled_from([1e-5, 1e-3]))
def test_batch_norm(shape, epsilon):
    x, scale, bias = 3 * normal(*shape) + 2, normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    y = jax.jit(functools.partial(norm.batch_norm, epsilon=epsilon))(x, scale, bias)
    for c in range(shape[-1]):
        values = x[..., c]
        assert_close(y[..., c], scale[c] * (values - values.mean()) / math.sqrt(values.var() + epsilon) + bias[c])
    layer = functools.partial(nn.BatchNorm(use_running_average=False, epsilon=epsilon).apply, mutable="batch_stats")
    assert_close(y, jax.jit(layer)({"params": {"scale": scale, "bias": bias}}, x)[0])
    assert_backward(norm.batch_norm, norm.batch_norm_backward, x, scale, bias, epsilon=epsilon)


@pytest.mark.parametrize(
    ("name", "flax", "scalar"),
    [
        ("tanh", nn.tanh, math.tanh),
        ("relu", nn.relu, lambda x: max(x, 0.0)),
        ("gelu", functools.partial(nn.gelu, approximate=False), lambda x: x * (1 + math.erf(x / 2**0.5)) / 2),
        ("silu", nn.silu, lambda x: x * (1 + math.tanh(x / 2)) / 2),
    ],
)
@given(st.lists(st.floats(-1e3, 1e3, allow_subnormal=False), min_size=6, max_size=6))
def test_activation(name, flax, scalar, values):
    x, forward = np.array([0.0, *values, *normal(5)]), getattr(activations, name)
    assert_close(forward(x), flax(x))
    assert_close(forward(x), np.array([scalar(value) for value in x]))
    assert_backward(forward, getattr(activations, f"{name}_backward"), x)


def test_relu_has_no_slope_at_zero_and_hides_no_nan():
    assert activations.relu_backward(np.ones(1), np.zeros(1)) == 0
    assert np.isnan(activations.relu(np.array(np.nan)))


@given(shapes, st.floats(0, 0.9))
def test_dropout_backward(shape, rate):
    assert_backward(dropout.dropout, dropout.dropout_backward, normal(*shape), normal(*shape, seed=1) > 0, rate=rate)


def test_dropout_equals_flax_and_keeps_the_mean():
    x, key = np.ones(100_000), jax.random.key(0)
    y = dropout.dropout(x, dropout.dropout_mask(key, x.shape, 0.3), rate=0.3)
    assert_close(y, nn.Dropout(0.3, deterministic=False).apply({}, x, rng=key))
    assert np.mean(y == 0) == pytest.approx(0.3, abs=0.01)
    assert np.mean(y) == pytest.approx(1, abs=0.01)


def test_dense_takes_any_number_of_axes():
    assert_backward(dense.dense, dense.dense_backward, normal(2, 3, 4, 5), normal(5, 6))
