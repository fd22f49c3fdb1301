import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resflax.ops import pool
from resflax.ops.shortcut import pad_shortcut, pad_shortcut_backward
from tests.helpers import assert_backward, assert_close, flax_padding, naive_windows, sliding

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize(
    ("ours", "flax", "reduce", "fill"),
    [(pool.max_pool, nn.max_pool, np.max, -np.inf), (pool.avg_pool, nn.avg_pool, np.mean, 0.0)],
)
@given(sliding(pooling=True))
def test_forward_equals_a_naive_loop_and_flax(ours, flax, reduce, fill, case):
    x, window, stride, padding = case
    y = jax.jit(lambda x: ours(x, window=window, stride=stride, padding=padding))(x)
    assert_close(y, naive_windows(x, window, stride, padding, lambda patch: reduce(patch, axis=(0, 1)), fill))
    assert_close(y, flax(x, window, stride, flax_padding(padding)))


@pytest.mark.parametrize(
    ("forward", "backward"), [(pool.max_pool, pool.max_pool_backward), (pool.avg_pool, pool.avg_pool_backward)]
)
@given(sliding(pooling=True), st.booleans())
def test_backward_equals_autodiff(forward, backward, case, ties):
    x, window, stride, padding = case
    assert_backward(forward, backward, np.sign(x) if ties else x, window=window, stride=stride, padding=padding)


def test_the_first_maximum_takes_the_gradient():
    x = np.array([[0.0, 1.0], [1.0, 1.0]]).reshape(1, 2, 2, 1)
    assert pool.max_pool_backward(np.ones((1, 1, 1, 1)), x).ravel().tolist() == [0, 1, 0, 0]


@given(sliding())
def test_global_pool(case):
    x = case[0]
    assert_close(pool.global_pool(x), nn.avg_pool(x, x.shape[1:3])[:, 0, 0])
    assert_backward(pool.global_pool, pool.global_pool_backward, x)


@given(sliding(), st.integers(0, 3), st.integers(1, 3))
def test_pad_shortcut(case, added, stride):
    x = case[0]
    options = {"features": x.shape[-1] + added, "stride": stride}
    assert_close(pad_shortcut(x, **options), np.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(0, added)]))
    assert_backward(pad_shortcut, pad_shortcut_backward, x, **options)
