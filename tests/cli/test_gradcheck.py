"""Whole networks: hand-derived gradients against `jax.grad` of the plain forward."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resflax.config.loading import checked
from resflax.main import main
from resflax.ops import rules
from resflax.training.gradcheck import gradcheck
from tests.helpers import configured


def assert_proven(config, shape):
    comparison, unproven = gradcheck(checked(config), shape, 3)
    assert comparison.shapes
    assert max(error for column in comparison.errors.values() for error in column.values()) <= 1e-9
    assert unproven == {}


@pytest.mark.parametrize(
    "config",
    [
        ("mnist_cnn",),
        ("resnet30", "model.widths=2,3,4", "model.blocks=1,2,1"),
        ("plainnet30", "model.widths=2,3", "model.blocks=1,1"),
        ("resnet20", "model.depth=8", "model.widths=2,3,4"),
        ("quickstart", "model.order=preactivation", "model.activation=gelu", "model.dropout=0.3"),
    ],
    ids=lambda config: config[0],
)
def test_shipped_architectures(config):
    assert_proven(configured(*config), (9, 10, 3))


@settings(max_examples=5)
@given(
    st.fixed_dictionaries(
        {
            "kernel": st.integers(2, 4),
            "stride": st.integers(1, 2),
            "pool": st.sampled_from(["max", "avg"]),
            "pool_window": st.integers(2, 3),
            "activation": st.sampled_from(["relu", "tanh", "gelu"]),
            "norm": st.booleans(),
            "conv_bias": st.booleans(),
        }
    )
)
def test_stacks_of_convolution_and_pooling(choices):
    overrides = [f"model.{key}={value}" for key, value in choices.items()]
    config = configured("mnist_convnet", "model.widths=2,3", "model.pool_stride=1", "model.hidden=4", *overrides)
    assert_proven(config, (15, 14, 1))


def test_the_command_needs_no_download(capsys):
    assert main(["gradcheck", "--config=mnist_cnn", "--config.data.source=cifar100"]) == 0
    output = capsys.readouterr().out
    assert "14400x100" in output
    assert "All 2 gradients agree within 1e-09. Every op has a hand-derived rule." in output


def test_the_command_fails_on_a_wrong_rule(monkeypatch, capsys):
    slipped = rules.textbook_rules() | {"tanh": rules.Op(rules.tanh, lambda dy, x: dy, manual=True)}
    monkeypatch.setattr(rules, "textbook_rules", lambda: slipped)
    assert main(["gradcheck", "--config=mnist_cnn"]) == 1
    output = capsys.readouterr()
    verdicts = {line.split()[0]: line.split()[-1] for line in output.out.splitlines() if line.startswith("body")}
    assert verdicts == {"body.head.kernel": "ok", "body.stage1_conv1.kernel": "MISMATCH"}
    assert "1 of 2 gradients differ" in output.err
