import collections
import functools
import json
import types

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors
from onnxruntime import quantization

import resflax
from resflax import UserError
from resflax.config.loading import flatten, shipped_configs
from resflax.inference.classifier import Classifier
from resflax.models.build import build_network
from resflax.models.weights import Weights, by_name
from resflax.ops.rules import Ops
from tests.helpers import assert_close, configured

SHAPE, NAMES = (17, 22, 3), ("=a", "b, c", "縦")


def classifier_for(name, *overrides):
    """With random weights and statistics, so that no layer does nothing."""
    config, random = configured(name, *overrides), np.random.default_rng(0)
    if config.model.name in ("resnet", "cnn"):
        config.model.widths = tuple(min(width, 32) for width in config.model.widths)
    network = build_network(config.model, 3, Ops(), jnp.float32)
    shapes = by_name(jax.eval_shape(lambda: network.init(jax.random.key(0), np.zeros((2, *SHAPE), np.uint8), False)))

    def draw(name, like):
        if name.endswith("kernel"):
            return random.normal(size=like.shape) / np.sqrt(np.prod(like.shape[:-1]))
        return random.uniform(0.5, 1, like.shape) * (
            128 if "pixel" in name else 0.2 if name.endswith(("bias", "mean")) else 1
        )

    arrays = {name: np.asarray(draw(name, like), np.float32) for name, like in shapes.items()}
    weights = Weights.of({"settings": flatten(config), "image_shape": SHAPE, "class_names": NAMES}, arrays)
    config.train.batch_size = 2
    return Classifier(config, weights)


def assert_exports(classifier, path):
    classifier.export(path)
    onnx.checker.check_model(path, full_check=True)
    images = np.random.default_rng(1).integers(256, size=(7, *SHAPE), dtype=np.uint8)
    session = onnxruntime.InferenceSession(path)
    logits, probabilities = session.run(None, {"images": images})
    expected = classifier.logits(images)
    assert np.ptp(expected, axis=0).min() > 0
    assert_close(logits / np.abs(expected).max(), expected / np.abs(expected).max(), 1e-4)
    assert_close(probabilities, classifier.probabilities(images), 1e-3)
    return session


def architectures():
    """One shipped config for each kind of network. Depth adds nothing new."""
    kinds = {}
    for name in shipped_configs():
        config = configured(name)
        kinds.setdefault(repr([config.model.to_dict() | {"depth": 0}, config.test]), (name,))
    return [*kinds.values()]


@pytest.mark.parametrize(
    "config",
    [
        *architectures(),
        ("resnet18", "model.block=bottleneck", "model.depth=14", "model.order=preactivation", "model.activation=silu"),
        (
            "mnist_convnet",
            "model.pool=avg",
            "model.pool_window=3",
            "model.pool_stride=2",
            "model.hidden=5",
            "test.shift=2",
        ),
    ],
    ids=" ".join,
)
def test_every_shipped_architecture_exports_for_any_batch(tmp_path, config):
    metadata = assert_exports(classifier_for(*config), tmp_path / "a.onnx").get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["class_names"]), json.loads(metadata["image_shape"])) == ([*NAMES], [*SHAPE])
    assert "a height of 17 and a width of 22" in metadata["resize"]
    nodes = collections.Counter(node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node)
    assert (nodes["Softmax"], nodes["Shape"]) == (1, 0)
    if configured(*config).model.name not in ("convnext", "vit"):  # Those work with the channels last in every block.
        assert nodes["Exp"] == 0
        assert nodes["Transpose"] <= 2, nodes  # One after the input, and perhaps one before the features are flattened.
    assert_opencv_agrees(tmp_path / "a.onnx")


def assert_opencv_agrees(path):
    image = np.random.default_rng(2).integers(256, size=(1, *SHAPE), dtype=np.uint8)
    (expected,) = onnxruntime.InferenceSession(path).run(["logits"], {"images": image})
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setInput(cv2.Mat(image, wrap_channels=False))
    assert_close(net.forward("logits") / np.abs(expected).max(), expected / np.abs(expected).max(), 1e-3)


def test_a_resnet_is_the_conventional_graph(tmp_path):
    classifier_for("resnet18").export(tmp_path / "a.onnx")
    nodes = collections.Counter(node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node)
    expected = {"Conv": 20, "Relu": 17, "MaxPool": 1, "GlobalAveragePool": 1, "Flatten": 1, "Gemm": 1, "Softmax": 1}
    # The rest are eight shortcuts, and the input's conversion.
    assert nodes == expected | {"Add": 8 + 1, "Cast": 1, "Div": 1, "Transpose": 1}


def test_static_int8_keeps_a_trained_models_accuracy(tmp_path):
    config = configured("quickstart", "data.train_size=1500", "data.test_size=1000", "train.epochs=4")
    result, data = resflax.train(config, tmp_path / "run"), resflax.build_task(config).data
    resflax.load(result).export(tmp_path / "a.onnx")
    for per_channel in (False, True):
        batches = ({"images": images} for images in np.split(data.train.images[:200], 10))
        reader = types.SimpleNamespace(get_next=functools.partial(next, batches, None))
        quantization.quantize_static(tmp_path / "a.onnx", tmp_path / "int8.onnx", reader, per_channel=per_channel)
        (logits,) = onnxruntime.InferenceSession(tmp_path / "int8.onnx").run(["logits"], {"images": data.test.images})
        assert np.mean(logits.argmax(axis=1) == data.test.labels) > result.summary["test_accuracy"] - 0.02 > 0.9


class Own(nn.Module):
    kind: str

    @nn.compact
    def __call__(self, x, train):
        x = OWN[self.kind](nn.Conv(4, (3, 3))(x))
        return nn.Dense(3)(x.reshape(len(x), -1))


def attention(x):
    tokens = nn.LayerNorm()(nn.Conv(8, (4, 4), 4)(x).reshape(len(x), -1, 8))
    tokens = jnp.concatenate([jnp.ones((len(x), 1, 8)), tokens], axis=1)
    return (tokens + nn.MultiHeadDotProductAttention(2)(tokens))[:, 0]


def activations(x):
    names = "gelu elu softplus leaky_relu relu relu6 hard_swish selu log_sigmoid log_softmax glu".split()
    return jnp.concatenate([getattr(nn, name)(x) for name in names] + [jnp.clip(x, -1, 1) ** 3], -1)


def layers(x):
    x = nn.BatchNorm(use_running_average=True)(nn.Conv(4, (3, 3), 2, kernel_dilation=2, feature_group_count=4)(x))
    x = nn.GroupNorm(2)(nn.remat(nn.Conv)(4, (3, 3), padding="CIRCULAR")(x))
    x = nn.avg_pool(x, (2, 2), padding="SAME") + nn.max_pool(x, (3, 3), padding="SAME")
    return x * nn.sigmoid(nn.Dense(4)(x.mean(axis=(1, 2), keepdims=True)))


def shapes(x):
    x = jnp.roll(x, 1, axis=2)[:, ::2, ::-3] + jnp.sin(jnp.arange(4.0))[None, None, None]
    x = jnp.stack([*jnp.unstack(x, axis=3)][::-1], axis=1)[:, np.array([0, 2, 2])]
    x = jax.image.resize(jnp.tile(x, (1, 2, 1, 1)).repeat(2, axis=2), (len(x), 6, 5, 5), "bilinear")
    return jnp.einsum("nchw,ndhw->ncd", x, x) / x.std(axis=(2, 3))[..., None]


OWN = {"attention": attention, "activations": activations, "layers": layers, "shapes": shapes}
OWN |= {"sort": jnp.sort, "across the batch": lambda x: x - x.mean(axis=0, keepdims=True)}


def own(kind):
    return classifier_for(None, f"model.name={__name__}:Own", f"model.options.kind={kind}")


@pytest.mark.parametrize("kind", ["attention", "activations", "layers", "shapes"])
def test_a_users_own_model_exports(tmp_path, kind):
    assert_exports(own(kind), tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("sort", "a.onnx", "JAX's `sort`"),
        ("across the batch", "a.onnx", "logits differ"),
        ("sort", "a.pt", "must end in"),
    ],
)
def test_a_failed_export_leaves_the_old_file(tmp_path, kind, name, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(UserError, match=message):
        own(kind).export(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_safetensors_holds_every_array_and_what_is_needed_to_use_them(tmp_path):
    classifier = classifier_for("quickstart")
    assert classifier.export(tmp_path / "a.SafeTensors") == 0
    with safetensors.safe_open(tmp_path / "a.SafeTensors", "np") as file:
        names = file.keys()
        assert_close({name: file.get_tensor(name) for name in names}, by_name(classifier.variables), 0)
        metadata = file.metadata()
    assert json.loads(metadata["class_names"]) == [*NAMES]
    assert json.loads(metadata["settings"])["model.depth"] == 8
    assert "resize" in metadata
