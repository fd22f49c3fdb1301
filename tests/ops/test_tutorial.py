"""The tutorial CNN's backward pass, and proof that these checks catch the tutorial's own slips."""

import inspect
import sys
import types

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resflax.ops import tutorial
from tests.helpers import assert_close, normal

pytestmark = pytest.mark.usefixtures("float64")


def check_step(module, batch=3, side=5, filters=2, scale=1.0):
    """The loss equals Optax's, and a step moves every weight against `jax.grad`."""
    keep = normal(batch, side - 2, side - 2, filters, seed=1) > 0
    weights = module.Weights(normal(3, 3, 1, filters), scale * normal(keep[0].size, 4))
    images, labels = normal(batch, side, side, 1), np.arange(batch) % 4
    loss, gradient = jax.jit(jax.value_and_grad(module.loss))(weights, images, labels, keep)
    logits = jax.jit(module.forward)(weights, images, keep).logits
    assert_close(loss, optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean())
    stepped = jax.jit(module.sgd_step)(weights, images, labels, keep, 0.2)
    assert_close(stepped, jax.tree.map(lambda w, g: w - 0.2 * g, weights, gradient))


@given(st.integers(1, 4), st.integers(3, 7), st.integers(1, 3), st.sampled_from([1.0, 1e4]))
def test_step_equals_autodiff(batch, side, filters, scale):
    check_step(tutorial, batch, side, filters, scale)


def rebuilt(name, right="", wrong=""):
    source = inspect.getsource(sys.modules[name])
    assert right in source
    module = types.ModuleType(name)
    exec(source.replace(right, wrong), vars(module))
    return module


@pytest.mark.parametrize(
    ("module", "right", "wrong", "scale"),
    [
        pytest.param("tutorial", "weights.filters - rate", "weights.filters + rate", 1, id="filter gradient added"),
        pytest.param(
            "tutorial",
            "tanh_backward(dactivated, convolved)",
            "dactivated * (1 - features.reshape(activated.shape) ** 2)",
            1,
            id="slope of tanh taken after dropout",
        ),
        pytest.param("dropout", "dy / (1 - rate)", "dy", 1, id="dropout's factor left out"),
        pytest.param("loss", "logits - logits.max(axis=-1, keepdims=True)", "logits", 1e4, id="softmax overflows"),
    ],
)
def test_each_slip_is_caught(module, right, wrong, scale, monkeypatch):
    check_step(rebuilt("resflax.ops.tutorial"), scale=scale)
    name = f"resflax.ops.{module}"
    slipped = rebuilt(name, right, wrong)
    if module != "tutorial":
        monkeypatch.setitem(sys.modules, name, slipped)
        slipped = rebuilt("resflax.ops.tutorial")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_step(slipped, scale=scale)
