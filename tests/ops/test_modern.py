"""Layer and group normalisation, attention, the sigmoid and scaling."""

import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from resflax.ops.activations import sigmoid, sigmoid_backward
from resflax.ops.attention import attention, attention_backward
from resflax.ops.group_norm import group_norm, group_norm_backward, layer_norm, layer_norm_backward
from resflax.ops.scale import scale, scale_backward
from tests.helpers import assert_backward, assert_close, normal

pytestmark = pytest.mark.usefixtures("float64")
SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=3)


@settings(max_examples=8)
@given(SHAPES, st.integers(1, 3), st.integers(2, 3))
def test_layer_and_group_normalisation(leading, groups, each):
    x, weights = 3 + normal(*leading, groups * each), [normal(groups * each, seed=seed) for seed in (1, 2)]
    params = {"params": dict(zip(("scale", "bias"), weights, strict=True))}
    options = dict(epsilon=1e-3, use_fast_variance=False)
    ours = jax.jit(
        lambda: (layer_norm(x, *weights, epsilon=1e-3), group_norm(x, *weights, groups=groups, epsilon=1e-3))
    )
    flax = jax.jit(lambda: (nn.LayerNorm(**options).apply(params, x), nn.GroupNorm(groups, **options).apply(params, x)))
    assert_close(ours(), flax())
    assert_backward(layer_norm, layer_norm_backward, x, *weights)
    assert_backward(group_norm, group_norm_backward, x, *weights, groups=groups)


@settings(max_examples=8)
@given(*[st.integers(1, 4)] * 5, st.sampled_from([1, 1000]))
def test_attention(batch, queries, keys, heads, width, size):
    q, k, v = size * normal(batch, queries, heads, width), *(normal(batch, keys, heads, width, seed=n) for n in (1, 2))
    expected = np.empty(q.shape)
    for n, i, h in np.ndindex(q.shape[:3]):
        expected[n, i, h] = scipy.special.softmax(k[n, :, h] @ q[n, i, h] / width**0.5) @ v[n, :, h]
    assert_close(jax.jit(attention)(q, k, v), expected)
    assert_backward(attention, attention_backward, q, k, v)


def test_sigmoid():
    x = np.array([-800.0, -3, 0, 0.5, 800])
    assert_close(sigmoid(x), scipy.special.expit(x))
    assert_backward(sigmoid, sigmoid_backward, x)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=4))
def test_scale(axes):
    x, factor = normal(*(length for length, _ in axes)), normal(*(1 if shared else n for n, shared in axes), seed=1)
    assert_close(scale(x, factor), x * factor)
    assert_backward(scale, scale_backward, x, factor)
