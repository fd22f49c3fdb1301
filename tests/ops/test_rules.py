"""What holds for every op: finite differences, binding, precision, and no autodiff in a backward."""

import ast
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import resflax.ops
from resflax import hardware
from resflax.ops.arrays import is_float
from resflax.ops.rules import Op, Ops, select_ops, textbook_rules
from tests.helpers import normal

IMAGES = normal(2, 5, 6, 3)
EXAMPLES = {
    "conv": ((IMAGES, normal(3, 2, 3, 4)), {"stride": 2}),
    "patch_conv": ((IMAGES, normal(2, 3, 3, 4)), {"padding": "valid"}),
    "dense": ((normal(3, 4), normal(4, 5)), {}),
    "add_bias": ((IMAGES, normal(3)), {}),
    "grouped_conv": ((normal(2, 5, 6, 4), normal(3, 2, 2, 6)), {"dilation": 2}),
    "scale": ((IMAGES, normal(2, 1, 1, 3)), {}),
    "attention": (tuple(normal(2, 3, 3, 4, seed=i) for i in range(3)), {}),
    "layer_norm": ((IMAGES, normal(3), normal(3, seed=1)), {}),
    "group_norm": ((normal(2, 5, 6, 4), normal(4), normal(4, seed=1)), {"groups": 2}),
    "sigmoid": ((IMAGES,), {}),
    "max_pool": ((IMAGES,), {"window": 3, "stride": 2}),
    "avg_pool": ((IMAGES,), {"window": 3, "stride": 1, "padding": "same"}),
    "global_pool": ((IMAGES,), {}),
    "batch_norm": ((IMAGES, normal(3), normal(3, seed=1)), {"epsilon": 1e-3}),
    "normalize": ((IMAGES, *(normal(3, seed=i) for i in range(3)), 1 + normal(3) ** 2), {"epsilon": 1e-3}),
    "tanh": ((IMAGES,), {}),
    "relu": ((IMAGES,), {}),
    "gelu": ((IMAGES,), {}),
    "silu": ((IMAGES,), {}),
    "dropout": ((IMAGES, normal(*IMAGES.shape, seed=1) > 0), {"rate": 0.5}),
    "pad_shortcut": ((IMAGES,), {"features": 5, "stride": 2}),
    "cross_entropy": ((normal(3, 4), np.array([1, 3, 0])), {"smoothing": 0.1}),
    "soft_cross_entropy": ((normal(3, 4), normal(3, 4, seed=1) ** 2), {}),
    "mean": ((normal(5),), {}),
}
OP_FILES = sorted(path for path in Path(resflax.ops.__file__).parent.rglob("*.py") if path.parent.name != "checks")
AUTODIFF = {"grad", "value_and_grad", "vjp", "jvp", "linear_transpose", "linearize", "jacfwd", "jacrev", "jacobian"}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", textbook_rules())
def test_bound_gradient_equals_finite_differences(name):
    op, (inputs, options) = textbook_rules()[name], EXAMPLES[name]
    dy = normal(*jax.eval_shape(functools.partial(op, **options), *inputs).shape, seed=5)
    for i in [i for i, x in enumerate(inputs) if is_float(x)]:
        loss = jax.jit(lambda x, i=i: jnp.sum(op(*inputs[:i], x, *inputs[i + 1 :], **options) * dy))
        step = 1e-6 * normal(*inputs[i].shape, seed=6)
        difference = (loss(inputs[i] + step) - loss(inputs[i] - step)) / 2
        assert float(np.sum(jax.grad(loss)(inputs[i]) * step)) == pytest.approx(float(difference), rel=1e-6)


@pytest.mark.parametrize("name", textbook_rules())
def test_no_backward_reaches_autodiff_when_it_runs(name, monkeypatch):
    inputs, options = EXAMPLES[name]
    dy = jax.eval_shape(functools.partial(textbook_rules()[name], **options), *inputs)
    for function in AUTODIFF:
        monkeypatch.delattr(jax, function)
    for rules in (textbook_rules(), hardware.cpu_rules(in_bfloat16=True), hardware.cpu_rules(in_bfloat16=False)):
        gradients = jax.eval_shape(functools.partial(rules[name].gradients, **options), dy, *inputs)
        assert [g.shape for g in gradients if g is not None] == [x.shape for x in inputs if is_float(x)]


@pytest.mark.parametrize("path", OP_FILES, ids=lambda p: p.name)
def test_no_op_file_names_autodiff_or_imports_beyond_jax(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    assert not AUTODIFF & {getattr(node, field, None) for node in nodes for field in ("id", "attr", "name")}
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    standard = ("collections", "dataclasses", "functools", "itertools", "math", "typing")
    assert all(module.startswith(("jax", "resflax.ops", *standard)) for module in modules)


def test_a_bound_backward_is_used_except_under_autodiff():
    wrong = (lambda x: 2 * x, lambda dy, x: 7 * dy)
    assert jax.grad(select_ops("manual", {}).bind(*wrong))(1.0) == 7
    assert jax.grad(select_ops("auto", {}).bind(*wrong))(1.0) == 7
    assert jax.grad(select_ops("autodiff", {}).bind(*wrong))(1.0) == 2


def test_the_gradients_setting_chooses_the_rules():
    tuned = Op(jnp.tanh, lambda dy, x: dy, manual=True)
    assert select_ops("autodiff", {"tanh": tuned}) == Ops()
    assert select_ops("auto", {"tanh": tuned}) == Ops(tanh=tuned, manual=True)
    manual = select_ops("manual", {"tanh": tuned})
    assert all(getattr(manual, name).manual for name in EXAMPLES)
    assert manual.tanh.backward is Ops().tanh.backward
