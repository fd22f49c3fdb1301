"""The ResNet's modern parts, ConvNeXt and ViT, through the programs that users run."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import resflax
from benchmarks.cases import CASES
from resflax import UserError
from resflax.models.anatomy import list_layers
from resflax.models.block import ResidualBlock
from resflax.models.build import build_network
from resflax.models.layers import Layers
from resflax.ops.rules import Ops
from resflax.runs.details import load_details
from resflax.runs.location import Location
from resflax.training.gradcheck import gradcheck
from tests.helpers import DATA, assert_close, configured, normal, tiny

SHORT = ("train.batch_size=16", "precision=float32", "optimizer.name=muon", "schedule.name=linear")
RESNEXT = (
    *("model.widths=16,8", "model.blocks=1,1", "model.depth=None", "model.block=bottleneck", "model.cardinality=2"),
    *("model.base_width=32", "model.squeeze_excite=4", "model.projection=pooled", "model.stem=deep"),
    *("model.normalization=group", "model.norm_groups=2", "model.zero_init=True", "optimizer.learning_rate=0.05"),
)
FAMILIES = {
    "resnext": RESNEXT,
    "convnext": ("model.name=convnext", "model.widths=8,16", "model.blocks=1,1", "model.patch_size=2"),
    "vit": ("model.name=vit", "model.widths=16", "model.blocks=2", "model.heads=2", "model.patch_size=2"),
}


def layers_of(config, shape=(32, 32, 3), classes=10):
    return list_layers(build_network(config.model, classes, Ops(), jnp.float32), shape, classes)


R50 = ("resnet18", "model.block=bottleneck", "model.depth=None", "model.blocks=3,4,6,3")


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (("wrn16_4",), 2_748_890),
        (("wrn28_10",), 36_479_194),
        ((*R50, "model.cardinality=32", "model.base_width=4"), 25_028_904),
        ((*R50, "model.squeeze_excite=16"), 28_088_024),
        ((*R50, "model.stem=deep", "model.projection=pooled"), 25_576_264),
        ((None, "model.name=convnext", "model.size=atto"), 3_695_520),
        # timm's 5,717,416 has a position for the class token too, which here is part of the token.
        ((None, "model.name=vit", "model.size=tiny"), 5_717_416 - 192),
    ],
    ids=str,
)
def test_published_parameter_counts(config, parameters):
    data = () if len(config) == 1 else ((224, 224, 3), 1000)
    assert sum(layer.parameters for layer in layers_of(configured(*config), *data)) == parameters


def test_flops_count_attention_and_are_those_of_the_benchmark():
    tokens, width = 65, 192
    block = 2 * tokens * 12 * width**2 + 4 * tokens**2 * width
    assert CASES["vit_cifar"].forward_flops == 2 * 64 * 48 * width + 6 * block + 2 * width * 10
    for case in CASES.values():
        if case.forward_flops:
            assert sum(layer.flops for layer in layers_of(configured(case.config))) == case.forward_flops


@pytest.mark.parametrize("family", FAMILIES)
def test_every_op_has_a_rule_that_equals_autodiff(family):
    more = {"vit": ["model.layer_scale=0.1"], "resnext": ["model.normalization=layer", "model.norm_groups=32"]}
    config = configured(None, *FAMILIES[family], "model.stochastic_depth=0.2", *more.get(family, ()))
    comparison, unproven = gradcheck(config, (10, 9, 2), 3)
    comparison.require_match()
    assert unproven == {}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_learns_with_muon_exports_and_is_fine_tuned(family, tmp_path):
    config = configured(None, *SHORT, "optimizer.learning_rate=0.01", "train.epochs=6", *FAMILIES[family])
    wrong = DATA | {"y_test": np.append(DATA["y_test"][:-1], (DATA["y_test"][-1] + 1) % 3)}
    assert resflax.train(config, tmp_path / "run", wrong).summary["test_accuracy"] > 0.85
    details = load_details(Location.of(tmp_path / "run"))
    assert len(details["mistake_maps"]) == len(details["mistakes"]) > 0
    assert (tmp_path / "run/figures/mistake-01-map.png").is_file()
    classifier = resflax.load(tmp_path / "run")
    assert classifier.export(tmp_path / "model.onnx") < 1e-4
    # With its head kept, and at a size that is no larger, it starts where it left off.
    again = configured("finetune", f"init_from={tmp_path / 'run'}", "train.keep_head=True", "train.batch_size=16")
    start = resflax.init_state(resflax.build_task(again, DATA))
    assert_close(start.variables, classifier.variables, 0)


@pytest.mark.parametrize("family", ["convnext", "vit"])
def test_with_no_shortcuts_a_block_is_its_branch_alone(family):
    def first_block(*settings):
        network = build_network(
            configured(None, *FAMILIES[family], "model.layer_scale=1", *settings).model, 3, Ops(), jnp.float32
        )
        return network.body.block(features=16, name="block", block_index=0, num_blocks=1)

    x, (residual, plain) = (
        normal(*((2, 5, 16) if family == "vit" else (2, 4, 4, 16))),
        map(first_block, ("seed=0", "model.shortcuts=False")),
    )
    variables = jax.jit(lambda: residual.init(jax.random.key(0), x, False))()
    silent = jax.tree.map(jnp.zeros_like, variables)
    assert_close(jax.jit(lambda: (residual.apply(silent, x, False), plain.apply(silent, x, False)))(), (x, 0 * x), 1e-6)


@pytest.mark.parametrize("settings", [("original", "batch"), ("original", "none"), ("preactivation", "group")])
def test_a_branch_that_starts_at_zero_leaves_the_shortcut_alone(settings):
    block, x = (
        ResidualBlock(4, 1, Layers(normalization=settings[1]), settings[0], zero_init=True),
        abs(normal(2, 3, 3, 4)),
    )
    assert_close(jax.jit(lambda: block.init_with_output(jax.random.key(0), x, True)[0])(), x, 1e-6)


def test_stochastic_depth_drops_whole_examples_and_keeps_the_mean():
    dropped = Layers().drop_path(0.25).apply({}, np.ones((4000, 2, 3)), True, rngs={"dropout": jax.random.key(0)})
    assert (dropped == dropped[:, :1, :1]).all()
    assert (np.mean(dropped == 0), dropped.mean()) == pytest.approx((0.25, 1), abs=0.03)


@pytest.mark.parametrize(("kind", "stem"), [("batch", 8), ("group", 8), ("layer", 8), ("none", None)])
def test_the_choice_of_normalisation_holds_in_the_stem(kind, stem):
    network = build_network(tiny(f"model.normalization={kind}").model, 3, Ops(), jnp.float32)
    variables = jax.eval_shape(lambda: network.init(jax.random.key(0), DATA["x_test"], False))
    assert ("batch_stats" in variables, "stem_norm" in variables["params"]["body"]) == (kind == "batch", bool(stem))


def test_a_block_of_the_users_is_told_its_place_and_its_rate():
    seen = []

    class Block(nn.Module):
        features: int
        stride: int
        block_index: int
        num_blocks: int
        drop_rate: float

        def __call__(self, x, train):
            seen.append((self.block_index, self.num_blocks, self.drop_rate))
            return x

    config = tiny("model.depth=10", "model.stochastic_depth=0.75")
    config.model.block = Block
    layers_of(config)
    assert seen == [(0, 4, 0), (1, 4, 0.25), (2, 4, 0.5), (3, 4, 0.75)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("model.name=vit",), "a vit needs one of tiny, small"),
        (("model.name=convnext", "model.size=huge"), "model.size is huge, but a convnext needs one of atto"),
        (("model.name=vit", "model.widths=10", "model.blocks=1", "model.heads=3"), "do not divide among 3 heads"),
        (("model.name=vit", "model.size=tiny", "model.activation=silu"), "only applies to models other than"),
        (("model.cardinality=4",), "only applies to model.block=bottleneck"),
        (("model.zero_init=True", "model.shortcuts=False"), "would let nothing through"),
        (("model.widen_factor=2",), r"need 6n\+4 layers"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(UserError, match=message):
        layers_of(configured(None, *settings))
