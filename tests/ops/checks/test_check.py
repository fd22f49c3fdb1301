import jax
import jax.numpy as jnp
import numpy as np
import pytest

import resflax
from resflax.ops.checks.coverage import without_rule
from resflax.ops.loss import cross_entropy, cross_entropy_backward
from resflax.ops.rules import select_ops
from tests.helpers import normal

X = normal(3, 4).astype(np.float32)


def product(a, b):
    return a * b


def test_a_right_backward_passes_in_float64_whatever_it_is_given():
    table = resflax.check_gradient(product, lambda dy, a, b: (dy * b, dy * a), X, X + 1)
    assert max(table.errors["error"].values()) < 1e-14
    assert [line.split()[0] for line in str(table).splitlines()[1:]] == ["a", "b"]
    assert jnp.zeros(1).dtype == np.float32


def test_labels_and_options_are_passed_through():
    table = resflax.check_gradient(cross_entropy, cross_entropy_backward, X, [0, 3, 1], smoothing=0.2)
    assert list(table.shapes) == ["logits"]


@pytest.mark.parametrize(
    "db", [lambda dy, a: a, lambda dy, a: dy * a * (1 + 1e-7), lambda dy, a: (dy * a)[None], lambda dy, a: dy * np.nan]
)
def test_a_wrong_backward_is_named(db):
    with pytest.raises(resflax.GradientMismatchError, match=r"(?s)1 of 2.*\na .* ok\nb .* MISMATCH"):
        resflax.check_gradient(product, lambda dy, a, b: (dy * b, db(dy, a)), X, X + 1)


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="returned 1 gradients for 2 floating-point inputs"):
        resflax.check_gradient(product, lambda dy, a, b: dy * b, X, X)
    with pytest.raises(resflax.UserError, match="No input is floating-point"):
        resflax.check_gradient(product, product, 1, 2)


def test_only_ops_on_the_gradients_path_are_listed():
    @jax.custom_vjp
    def own(x):
        return x

    own.defvjp(lambda x: (x, None), lambda _, dy: (dy,))

    def loss(gradients):
        ops = select_ops(gradients, {})

        def function(w):
            jnp.exp(w)
            constant = jnp.cos(jax.lax.stop_gradient(w)) + jnp.log(X)
            with jax.named_scope("gate"):
                gated = jax.nn.relu(jnp.sin(ops.tanh(w)))
            return ops.mean(own(gated + constant).reshape(-1))

        return function

    expected = {"sin": ["gate"], "relu": ["gate"], "jax.custom_vjp": ["the loss"]}
    assert without_rule(loss("manual"), loss("autodiff"), X) == expected
