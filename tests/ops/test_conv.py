import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resflax.ops.conv import conv, conv_backward
from resflax.ops.patches import patch_conv, patch_conv_backward
from tests.helpers import assert_backward, assert_close, flax_padding, naive_windows, normal, sliding

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("forward", [conv, patch_conv])
@given(sliding(), st.integers(1, 3))
def test_forward_equals_a_naive_loop_and_flax(forward, case, filters):
    x, window, stride, padding = case
    w = normal(*window, x.shape[-1], filters)
    y = jax.jit(lambda x, w: forward(x, w, stride=stride, padding=padding))(x, w)
    assert_close(y, naive_windows(x, window, stride, padding, lambda patch: np.tensordot(patch, w, 3)))
    layer = nn.Conv(filters, window, stride, flax_padding(padding), use_bias=False)
    assert_close(y, layer.apply({"params": {"kernel": w}}, x))


@pytest.mark.parametrize(("forward", "backward"), [(conv, conv_backward), (patch_conv, patch_conv_backward)])
@given(sliding(), st.integers(1, 3))
def test_backward_equals_autodiff(forward, backward, case, filters):
    x, window, stride, padding = case
    assert_backward(forward, backward, x, normal(*window, x.shape[-1], filters), stride=stride, padding=padding)


def test_same_padding_at_stride_two_goes_at_the_bottom_and_right():
    y = conv(np.ones((1, 4, 4, 1)), np.ones((3, 3, 1, 1)), stride=2)
    assert y[0, :, :, 0].tolist() == [[9, 6], [6, 4]]


def test_a_number_pads_all_four_sides():
    assert conv(normal(1, 4, 5, 1), normal(3, 3, 1, 1), padding=2).shape == (1, 6, 7, 1)


def test_a_window_larger_than_the_image_is_refused():
    with pytest.raises(ValueError, match="a 5x5 window does not fit a 4x4 image"):
        conv(normal(1, 4, 4, 1), normal(5, 5, 1, 1), padding="valid")
