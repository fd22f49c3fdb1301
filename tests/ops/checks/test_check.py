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


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: jnp.maximum(x, 0), lambda dy, x: dy * (x > 0), r"At x\[4\] = 0, .* a kink there"),
        (jnp.sin, lambda dy, x: dy[:, None], r"gradient of shape \(9, 1\), and x has shape \(9,\)"),
        (
            jnp.sin,
            lambda dy, x: dy * jnp.where(x > 3.5, 0, jnp.cos(x)),
            r"At x\[8\] = 4, the backward gives -?0 and [^k]*$",
        ),
    ],
)
def test_a_mismatch_says_where_and_why(forward, backward, message):
    with pytest.raises(resflax.GradientMismatchError, match=message):
        resflax.check_gradient(forward, backward, np.linspace(-4, 4, 9))


def test_a_forward_in_numpy_is_named():
    with pytest.raises(resflax.UserError, match=r"Write it with jax\.numpy"):
        resflax.check_gradient(lambda x: np.tanh(x), lambda dy, x: dy, np.ones(3))


def test_a_scale_of_ones_hides_no_slip():
    with pytest.raises(resflax.GradientMismatchError, match="With noise on the inputs"):
        resflax.check_gradient(
            lambda x, scale: x * scale, lambda dy, x, scale: (dy, dy * x), np.arange(3.0), np.ones(3)
        )


def test_noise_that_leaves_the_domain_fails_no_right_backward():
    comparison = resflax.check_gradient(jnp.arcsin, lambda dy, x: dy / jnp.sqrt(1 - x**2), np.linspace(0, 0.999, 50))
    assert comparison.mismatches == []
