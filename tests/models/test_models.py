import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resflax import UserError
from resflax.config.loading import checked, shipped_configs
from resflax.models.anatomy import list_layers
from resflax.models.block import ResidualBlock
from resflax.models.build import build_network
from resflax.models.cnn import CNN
from resflax.models.initializers import identity
from resflax.models.layers import Layers
from resflax.models.whitening import whitening_filters
from resflax.ops import tutorial
from resflax.ops.conv import conv
from resflax.ops.rules import Ops, select_ops
from tests.helpers import assert_close, configured, normal

CIFAR, MNIST = (32, 32, 3), (28, 28, 1)
ORDERS = ["original", "relu_norm", "preactivation"]


def network(name, *overrides, dtype=jnp.float32):
    return build_network(checked(configured(name, *overrides)).model, 10, Ops(), dtype)


def count_parameters(network, shape, classes):
    return sum(layer.parameters for layer in list_layers(network, shape, classes))


def random_like(tree):
    seeds = itertools.count()
    return jax.tree.map(lambda leaf: normal(*leaf.shape, seed=next(seeds)), tree)


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("mnist_cnn", MNIST, 108_304),
        ("resnet30", CIFAR, 15_607_568),
        ("plainnet30", CIFAR, 15_434_640),
        ("resnet20", CIFAR, 269_722),
        ("plainnet20", CIFAR, 269_722),
        ("resnet56", CIFAR, 853_018),
        ("plainnet56", CIFAR, 853_018),
    ],
)
def test_published_parameter_counts(name, shape, parameters):
    assert count_parameters(network(name), shape, 10) == parameters


@pytest.mark.parametrize(
    ("overrides", "parameters"),
    [((), 11_689_512), (("model.block=bottleneck", "model.depth=None", "model.blocks=3,4,6,3"), 25_557_032)],
)
def test_imagenet_resnets_have_their_published_sizes(overrides, parameters):
    model = build_network(configured("resnet18", *overrides).model, 1000, Ops(), jnp.float32)
    assert count_parameters(model, (224, 224, 3), 1000) == parameters


def test_flops_are_twice_the_published_multiply_adds():
    assert sum(layer.flops for layer in list_layers(network("resnet30"), CIFAR, 10)) == 2 * 1_008_407_552


def test_whitened_patches_are_uncorrelated_with_unit_variance_and_come_in_both_signs():
    smooth = jnp.asarray(normal(50, 9, 9, 2).cumsum(axis=1).cumsum(axis=2), jnp.float32)
    y = np.asarray(conv(smooth, whitening_filters(smooth), padding="valid")).reshape(-1, 16)
    assert_close(y[:, :8].T @ y[:, :8] / len(y), np.eye(8), 0.01)
    assert_close(y[:, 8:], -y[:, :8], 1e-6)


@pytest.mark.parametrize("filters", [2, 4, 7])
def test_identity_filters_pass_their_channels_through(filters):
    x = jnp.asarray(normal(1, 5, 5, 4), jnp.float32)
    y = conv(x, identity(jax.random.key(0), (3, 3, 4, filters)))
    assert_close(y[..., :4], x[..., :filters], 1e-6)
    assert np.all(np.asarray(y[..., 4:]) != 0)


@pytest.mark.usefixtures("float64")
@settings(max_examples=8)
@given(
    st.integers(7, 12), st.sampled_from([2, 3, 5]), st.integers(1, 2), st.integers(2, 3), st.sampled_from([None, 1, 2])
)
def test_skipping_the_pixels_that_pooling_drops_changes_nothing(side, kernel, stride, window, pool_stride):
    """Max pooling commutes with ReLU, so with one convolution and no normalisation the order does not matter."""
    x, options = normal(2, side, side + 1, 1), dict(kernel=kernel, stride=stride, pool_window=window)
    first, last = (CNN(3, Layers(), (2,), pool_first=p, pool_stride=pool_stride, **options) for p in (True, False))
    variables = random_like(jax.eval_shape(lambda: last.init(jax.random.key(0), x, False)))
    assert_close(*jax.jit(lambda: [cnn.apply(variables, x, False) for cnn in (first, last)])())


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_takes_odd_images(name):
    assert count_parameters(network(name), (17, 19, 2), 10) > 0


def test_a_model_too_deep_for_its_images_is_refused():
    with pytest.raises(UserError, match="fails on 8x8x1 images: a 2x2 window does not fit a 1x1 image"):
        count_parameters(network("mnist_convnet", "model.widths=2,2,2,2"), (8, 8, 1), 10)


@pytest.mark.usefixtures("float64")
def test_mnist_cnn_is_the_tutorial_network():
    pixels, cnn = np.arange(2 * 28 * 28).reshape(2, *MNIST) % 256, network("mnist_cnn", dtype=jnp.float64)
    variables = cnn.init(jax.random.key(0), pixels, False)
    filters, head = (variables["params"]["body"][name]["kernel"] for name in ("stage1_conv1", "head"))
    assert 0.009 < np.abs(filters).max() <= 0.01
    assert 0.099 < np.abs(head).max() <= 0.1
    # With every element kept, dropout doubles the logits.
    logits = tutorial.forward(tutorial.Weights(filters, head), pixels / 255, np.ones((2, 26, 26, 16), bool)).logits
    assert_close(cnn.apply(variables, pixels, False), logits / 2)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=5)
@given(st.integers(3, 6), st.integers(1, 2), st.integers(2, 3), st.sampled_from(["off", "pad", "projection"]))
def test_block_on_hand_derived_rules_equals_autodiff(order, side, stride, features, shortcut):
    def block(gradients):
        layers = Layers(select_ops(gradients, {}), conv_bias=True)
        return ResidualBlock(features, stride, layers, order, shortcut != "off", shortcut == "projection")

    x = normal(3, side, side + 1, 2)
    variables = random_like(jax.eval_shape(lambda: block("autodiff").init(jax.random.key(0), x, False)))

    def gradient(gradients):
        def loss(params, x):
            y, _ = block(gradients).apply({**variables, "params": params}, x, True, mutable="batch_stats")
            return jnp.sum(y * normal(*y.shape, seed=3))

        return jax.jit(jax.grad(loss, (0, 1)))(variables["params"], x)

    assert_close(gradient("manual"), gradient("autodiff"))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("order", "shortcuts"), list(itertools.product(ORDERS, [True, False])))
def test_block_orders(order, shortcuts):
    """Spell each order out in NumPy. On 1x1 images a convolution is a product with the filter's centre."""
    x, block = normal(6, 1, 1, 3), ResidualBlock(3, 1, Layers(), order, shortcuts)
    variables = random_like(jax.eval_shape(lambda: block.init(jax.random.key(0), x, False)))
    p, skip = variables["params"], x * shortcuts

    def c(i, y):
        return y @ p[f"conv{i}"]["kernel"][1, 1]

    def n(i, y):
        return (y - y.mean(0)) / np.sqrt(y.var(0) + 1e-5) * p[f"norm{i}"]["scale"] + p[f"norm{i}"]["bias"]

    def a(y):
        return np.maximum(y, 0)

    expected = {
        "original": a(n(2, c(2, a(n(1, c(1, x))))) + skip),
        "relu_norm": n(2, a(c(2, n(1, a(c(1, x)))) + skip)),
        "preactivation": c(2, a(n(2, c(1, a(n(1, x)))))) + skip,
    }
    assert_close(block.apply(variables, x, True, mutable="batch_stats")[0], expected[order])


def test_running_statistics_forget_their_initial_values_at_once():
    layer, x = Layers(norm_momentum=0.99).norm(), jnp.asarray(50 + 9 * normal(64, 3))
    variables = layer.init(jax.random.key(0), x, False)
    in_training, updated = layer.apply(variables, x, True, mutable="batch_stats")
    assert_close(layer.apply({**variables, **updated}, x, False), in_training, 1e-4)


def test_the_network_standardises_with_its_initial_images():
    pixels = np.random.default_rng(0).integers(256, size=(5, 8, 8, 3), dtype=np.uint8)
    pixels[..., 2] = 7
    small = network("quickstart")
    logits, variables = jax.jit(lambda: small.init_with_output(jax.random.key(0), pixels, False))()
    assert_close(variables["constants"]["pixel_mean"], pixels.mean(axis=(0, 1, 2)), 1e-4)
    assert_close(variables["constants"]["pixel_std"], pixels.std(axis=(0, 1, 2)), 1e-4)
    assert np.isfinite(logits).all()
