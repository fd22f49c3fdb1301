import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resflax import hardware
from resflax.ops.fast import grouped as fast
from resflax.ops.grouped import grouped_conv, grouped_conv_backward
from tests.helpers import assert_backward, assert_close, flax_padding, normal, sliding


@st.composite
def grouped(draw, depthwise=False):
    """Images, filters and the options. Filters are dilated as far as the window that `sliding` drew."""
    x, window, stride, padding = draw(sliding())
    dilation = tuple(draw(st.sampled_from([d for d in (1, 2, 3) if (side - 1) % d == 0])) for side in window)
    groups, (channels, filters) = (
        draw(st.integers(1, 4)),
        (1, 1) if depthwise else (x.shape[-1], draw(st.integers(1, 2))),
    )
    w = normal(*((side - 1) // d + 1 for side, d in zip(window, dilation, strict=True)), channels, groups * filters)
    return normal(*x.shape[:3], groups * channels), w, dict(stride=stride, padding=padding, dilation=dilation)


@pytest.mark.usefixtures("float64")
@given(grouped())
def test_forward_equals_flax_and_backward_equals_autodiff(case):
    x, w, options = case
    layer = nn.Conv(w.shape[-1], w.shape[:2], options["stride"], flax_padding(options["padding"]), use_bias=False)
    layer = layer.clone(kernel_dilation=options["dilation"], feature_group_count=x.shape[-1] // w.shape[2])
    assert_close(*jax.jit(lambda: (grouped_conv(x, w, **options), layer.apply({"params": {"kernel": w}}, x)))())
    assert_backward(grouped_conv, grouped_conv_backward, x, w, **options)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("depthwise", "few_pixels"), [(False, 0), (True, 0), (True, 1000)])
@settings(max_examples=8)
@given(st.data())
def test_the_cpu_forms_equal_the_textbook(monkeypatch, depthwise, few_pixels, data):
    monkeypatch.setattr(fast, "FEW_PIXELS", few_pixels)
    monkeypatch.setattr(fast, "MERGED_CHANNELS", 4)
    (x, w, options), tuned = data.draw(grouped(depthwise)), hardware.cpu_rules(in_bfloat16=False)["grouped_conv"]
    assert_close(*jax.jit(lambda: [op(x, w, **options) for op in (tuned, grouped_conv)])())
    assert_backward(grouped_conv, tuned.backward, x, w, **options)


@pytest.mark.parametrize(("side", "kernel", "groups", "stride"), [(16, 7, 40, 1), (4, 7, 40, 1), (8, 3, 10, 2)])
def test_the_kernels_of_this_machine_agree_in_its_own_precision(side, kernel, groups, stride):
    device, x, w = hardware.detect(), normal(8, side, side, 40), normal(kernel, kernel, 40 // groups, 40)

    def both_ways(op, dtype, x, w):
        y, pullback = jax.vjp(functools.partial(op, stride=stride), x.astype(dtype), w.astype(dtype))
        return y, *pullback(jnp.asarray(normal(*y.shape), dtype))

    tuned = device.jit(functools.partial(both_ways, device.fastest.get("grouped_conv", grouped_conv), device.dtype))
    expected = jax.jit(functools.partial(both_ways, grouped_conv, jnp.float32))(x, w)
    for a, b in zip(device.compile(tuned.lower(x, w))(x, w), expected, strict=True):
        assert np.abs(np.asarray(a, np.float32) - b).max() <= 0.02 * np.abs(b).max()
