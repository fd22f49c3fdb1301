"""Each tuned op against `jax.grad` of the textbook forward."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resflax import hardware
from resflax.ops import activations, norm, pool
from resflax.ops.conv import conv
from resflax.ops.fast import activations as fast_activations
from resflax.ops.fast import conv as fast_conv
from resflax.ops.fast import norm as fast_norm
from resflax.ops.fast import pool as fast_pool
from resflax.ops.fast import winograd
from resflax.ops.rules import Ops
from tests.helpers import assert_backward, assert_close, naive_windows, normal, sliding


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("onednn", [True, False])
@settings(max_examples=25)
@given(sliding(), st.integers(1, 3), st.booleans())
def test_conv_backward(onednn, case, filters, unit_stride):
    x, window, stride, padding = case
    backward = functools.partial(fast_conv.conv_backward, onednn=onednn)
    w = normal(*window, x.shape[-1], filters)
    assert_backward(conv, backward, x, w, stride=1 if unit_stride else stride, padding=padding)


def assert_kernels_agree(x, w, stride, padding):
    """float64 never reaches oneDNN, so run this machine's real kernels too, in its real precision."""
    device = hardware.detect()

    def both_ways(op, dtype, x, w, dy):
        y, pullback = jax.vjp(functools.partial(op, stride=stride, padding=padding), x.astype(dtype), w.astype(dtype))
        return y, *pullback(dy.astype(dtype))

    dy = normal(*jax.eval_shape(functools.partial(conv, stride=stride, padding=padding), x, w).shape, seed=1)
    jitted = device.jit(functools.partial(both_ways, device.fastest.get("conv", conv), device.dtype))
    found = device.compile(jitted.lower(x, w, dy))(x, w, dy)
    for a, b in zip(found, jax.jit(functools.partial(both_ways, conv, jnp.float32))(x, w, dy), strict=True):
        assert np.abs(np.asarray(a, np.float32) - b).max() <= 0.02 * np.abs(b).max()


@settings(max_examples=25)
@given(sliding(), st.sampled_from([1, 3, 16, 33]), st.sampled_from([2, 16]))
def test_conv_kernels_of_this_machine(case, channels, filters):
    x, window, stride, padding = case
    x = normal((1, 2, 27)[len(x) % 3], *x.shape[1:3], channels)  # A long batch takes another form.
    assert_kernels_agree(x, normal(*window, channels, filters), stride, padding)


@pytest.mark.parametrize(
    ("side", "kernel", "stride", "padding"),
    [(32, 3, 1, "same"), (32, 3, 2, "same"), (32, 1, 2, "same"), (28, 3, 2, "valid"), (7, 5, 3, 1), (2, 3, 1, "same")],
)
def test_conv_kernels_at_training_size(side, kernel, stride, padding):
    """Sums of 100,000 terms would drift far if a kernel added them up in bfloat16."""
    assert_kernels_agree(normal(128, side, side, 16) + 1, normal(kernel, kernel, 16, 32), stride, padding)


@pytest.mark.usefixtures("float64")
@given(st.lists(st.integers(2, 5), min_size=2, max_size=4), st.sampled_from([0, 10]), st.booleans())
def test_batch_norm(shape, offset, recast):
    inputs = normal(*shape) + offset, normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    assert_close(jax.jit(fast_norm.moments)(inputs[0]), jax.jit(norm.moments)(inputs[0]))
    assert_close(jax.jit(fast_norm.batch_norm)(*inputs), jax.jit(norm.batch_norm)(*inputs))
    backward = functools.partial(fast_norm.batch_norm_backward, recast=recast, sums=fast_norm.separate_sums)
    assert_backward(norm.batch_norm, backward, *inputs)


@pytest.mark.usefixtures("float64")
@given(sliding(pooling=True), st.sampled_from([True, True, False]))
def test_max_pool_backward_with_ties(case, tiled):
    x, window, stride, padding = case
    options = {} if tiled else {"stride": stride, "padding": padding}
    assert_backward(pool.max_pool, fast_pool.max_pool_backward, x.round(), window=window, **options)


def test_batch_norm_of_a_constant_channel_is_finite():
    x = jnp.broadcast_to(jnp.linspace(100, 255, 64), (999, 64))
    assert jnp.isfinite(fast_norm.batch_norm(x, jnp.ones(64), jnp.zeros(64))).all()


@pytest.mark.usefixtures("float64")
@given(st.integers(1, 40))
def test_relu_backward(size):
    assert_backward(activations.relu, fast_activations.relu_backward, normal(size).round())


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("size", "padding"), [((8, 12), "same"), ((7, 13), "valid"), ((5, 6), ((2, 0), (0, 1)))])
def test_winograd_equals_the_textbook_convolution(size, padding):
    x, w = normal(16, *size, 64), normal(3, 3, 64, 65) / 24
    tuned, expected = functools.partial(winograd.conv, padding=padding), conv(x, w, padding=padding)
    assert "conv_general" not in str(jax.make_jaxpr(tuned)(x, w))
    assert_close(tuned(x, w), expected)
    assert_close(tuned(x.astype(np.float32), w.astype(np.float32)), expected, 3e-5)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("channels", [16, 64], ids=["the filter gradient", "both gradients"])
@pytest.mark.parametrize(("size", "padding"), [((8, 12), "same"), ((7, 13), "valid"), ((5, 6), ((2, 0), (0, 1)))])
def test_winograds_backward_equals_the_textbooks(channels, size, padding):
    x, w = normal(16, *size, channels), normal(3, 3, channels, channels + 1) / 24
    dy, backward = conv(x, w, padding=padding), functools.partial(winograd.conv_backward, padding=padding)
    assert "name=filter_gradient" in str(jax.make_jaxpr(backward)(dy, x, w))
    assert_backward(conv, winograd.conv_backward, x, w, padding=padding)


def test_winograd_trains_within_float32s_rounding_and_never_in_bfloat16():
    x, w = np.float32(normal(128, 16, 16, 64) + 1), np.float32(normal(3, 3, 64, 64) / 24)
    dy = np.float32(normal(128, 16, 16, 64, seed=1))
    for found, expected in zip(jax.jit(winograd.conv_backward)(dy, x, w), jax.vjp(conv, x, w)[1](dy), strict=True):
        assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
    assert "winograd" not in str(jax.make_jaxpr(winograd.conv)(*(jnp.bfloat16(array) for array in (x, w))))


@pytest.mark.usefixtures("float64")
@given(sliding(pooling=True))
def test_max_pooling_by_slices(case):
    x, window, stride, padding = case
    expected = naive_windows(x, window, stride, padding, lambda a: a.max(axis=(0, 1)), -np.inf)
    assert_close(jax.jit(lambda x: fast_pool.max_pool(x, window=window, stride=stride, padding=padding))(x), expected)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("rows", [4, 40], ids=["one stage", "two stages"])
def test_the_gpu_forms_give_the_textbook_values_and_two_derivatives(rows):
    x, weights = normal(2, rows, rows, 3), [normal(3, seed=seed) for seed in range(3)]

    def derivatives(ops):
        def loss(x, bias, scale, shift):
            y = ops.batch_norm(ops.relu(ops.add_bias(x, bias)), scale, shift)
            return jnp.sum(jnp.sin(y)) + jnp.sum(ops.moments(x)[1])

        second = jax.grad(lambda x: jnp.sum(jax.grad(loss)(x, *weights) ** 2))
        return jax.jit(lambda: (jax.value_and_grad(loss, (0, 1, 2, 3))(x, *weights), second(x)))()

    assert_close(derivatives(Ops(**hardware.accelerator_rules(devices=1))), derivatives(Ops()), 1e-8)
