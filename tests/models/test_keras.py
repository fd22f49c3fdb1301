"""ResNet-30 against the same network in Keras. Skipped where Keras is not installed."""

import os

import jax
import numpy as np
import pytest

from benchmarks.cases import RESNET30
from resflax import hardware
from resflax.config.loading import checked, get_config
from resflax.data.arrays import from_arrays
from resflax.data.batch import Batch
from resflax.models.weights import by_name, shaped_like
from resflax.training.objective import bind_apply
from resflax.training.task import make_task

os.environ["KERAS_BACKEND"] = "jax"
keras = pytest.importorskip("keras")
KERAS_NAMES = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}


def our_name(variable):
    layer, name = variable.path.split("/")[-2:]
    collection = "params" if variable.trainable else "batch_stats"
    return ".".join([collection, *["body"] * (layer != "input_norm"), layer, KERAS_NAMES.get(name, name)])


def assert_near(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert np.linalg.norm(found[name] - value) <= 1e-9 * np.linalg.norm(value), name


@pytest.fixture
def keras_in_float64(float64, monkeypatch):
    """In float32, rounding tips a few ReLUs over, and the gradients then agree to only two or three digits."""
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    # On JAX, Keras narrows each result to 32 bits.
    monkeypatch.setattr("keras.src.backend.common.dtypes.BIT64_TO_BIT32_DTYPE", {})
    with jax.numpy_rank_promotion("allow"):
        yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


@pytest.mark.usefixtures("keras_in_float64")
def test_resnet30_equals_keras():
    from benchmarks.peers.keras_fit import network

    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(2, 32, 32, 3), dtype=np.uint8), np.array([3, 9])
    keras.utils.set_random_seed(0)
    model = network(RESNET30)
    assert model.count_params() == 15_619_990
    for variable in model.weights:
        if len(variable.shape) == 1:
            variable.assign(variable.numpy() + random.uniform(-0.1, 0.1, variable.shape))

    def keras_pass(trainable, others, training):
        logits, others = model.stateless_call(trainable, others, images.astype(float), training=training)
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits), (logits, others)

    state = [[v.value for v in group] for group in (model.trainable_variables, model.non_trainable_variables)]
    keras_step = jax.jit(jax.value_and_grad(keras_pass, has_aux=True), static_argnums=2)
    (keras_loss, (keras_logits, keras_statistics)), keras_gradients = keras_step(*state, True)

    data = from_arrays([(np.zeros((130, 32, 32, 3), np.uint8), np.arange(130) % 10)] * 2)
    task = make_task(checked(get_config("resnet30")), data, device=hardware.detect("float64"))
    key = jax.random.key(0)
    template = jax.eval_shape(lambda: task.network.init(key, images, False))
    # Past its first thousand updates, our momentum is Keras's.
    counts = {name: 1000.0 for name in by_name(template) if name.endswith("updates")}
    variables = shaped_like(template, {our_name(v): v.numpy() for v in model.weights} | counts)

    def our_pass(variables):
        loss, aux = task.objective(
            bind_apply(task.network, variables), variables["params"], Batch(images, labels), key, 0
        )
        return loss, (aux.logits, aux.model_state)

    step = jax.value_and_grad(our_pass, has_aux=True)
    (loss, (logits, statistics)), gradients = jax.jit(step)(variables)

    assert_near({"loss": loss, "logits": logits}, {"loss": keras_loss, "logits": keras_logits})
    expected = dict(zip(map(our_name, model.non_trainable_variables), keras_statistics, strict=True))
    assert_near({k: v for k, v in by_name(statistics).items() if k not in counts}, expected)
    expected = dict(zip(map(our_name, model.trainable_variables), keras_gradients, strict=True))
    assert_near(by_name({"params": gradients["params"]}), expected)
    in_evaluation = jax.jit(lambda v: task.network.apply(v, images, False))(variables)
    assert_near({"logits": in_evaluation}, {"logits": jax.jit(keras_pass, static_argnums=2)(*state, False)[1][0]})
