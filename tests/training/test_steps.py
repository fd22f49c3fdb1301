import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from resflax import hardware
from resflax.commands.train import build_recipe
from resflax.config import checked
from resflax.data.arrays import from_arrays
from resflax.training.scoring import Scorer
from resflax.training.steps import shuffled_batches, train_step, train_steps
from resflax.training.trainer import Trainer
from tests.helpers import assert_close, configured, stripes, tiny

RANDOM = ("augment.crop=1", "augment.flip=True", "augment.cutout=2", "model.dropout=0.1")
GPU = hardware.accelerator(types.SimpleNamespace(device_kind="H100", compute_capability="9.0"))


def trainer_for(config, device, data=None, **changes):
    data = from_arrays(data or stripes())
    recipe = build_recipe(checked(config), len(data.class_names), device)
    return recipe, Trainer(recipe, device, data, **{"seed": 0, "rate": 0.1, "epochs": 3, "batch_size": 16} | changes)


def test_an_epoch_uses_no_example_twice_and_each_epoch_differs():
    first, second = (np.array(shuffled_batches(jax.random.key(0), epoch, 50, 8)) for epoch in (0, 1))
    assert first.shape == (6, 8)
    assert len(set(first.flat)) == len(set(second.flat)) == 48
    assert set(first.flat) != set(second.flat)


def test_every_way_of_finding_gradients_takes_the_same_steps():
    def after_three_steps(gradients):
        _, trainer = trainer_for(tiny(f"gradients={gradients}", *RANDOM), hardware.detect("float32"))
        state = trainer.initial_state()
        trainer.compile()
        for _ in range(3):
            state = trainer.advance(state, trainer.epoch(0), 1)
        return state

    expected = after_three_steps("autodiff")
    assert_close(after_three_steps("manual"), expected, 1e-4)
    assert_close(after_three_steps("auto"), expected, 1e-4)


def test_the_gpu_loop_gives_the_same_bits_however_it_is_split_and_donates_its_state():
    _, trainer = trainer_for(tiny(*RANDOM), GPU)
    trainer.compile()
    start, epoch = trainer.initial_state(), trainer.epoch(0)
    whole = trainer.advance(start, epoch, 6)
    split = trainer.advance(trainer.advance(trainer.initial_state(), epoch, 5), epoch, 1)
    assert int(whole.step) == 6
    assert_close(split, whole, 0)
    assert all(weight.is_deleted() for weight in jax.tree.leaves(start.variables["params"]))
    assert {weight.dtype for weight in jax.tree.leaves(whole.variables)} == {np.dtype("float32")}


@pytest.mark.parametrize(
    "config", [("resnet30",), ("resnet20", "gradients=manual"), ("mnist_cnn",), ("mnist_convnet",)], ids=str
)
def test_the_gpu_step_lowers_for_cuda_as_one_loop_in_bfloat16(config):
    recipe, trainer = trainer_for(configured(*config), GPU)
    step = GPU.jit(functools.partial(train_steps, recipe), donate_argnums=0)
    text = jax.export.export(step, platforms=["cuda"])(trainer.state_shapes(), trainer.epoch(0), 5).mlir_module()
    assert "stablehlo.while" in text
    assert "callback" not in text
    assert all("xbf16>" in line for line in text.splitlines() if "stablehlo.convolution" in line)


def test_seed_rate_and_length_are_not_compiled_in():
    def program(**changes):
        recipe, trainer = trainer_for(tiny("schedule.name=cosine", *RANDOM), hardware.detect(), **changes)
        return jax.jit(functools.partial(train_step, recipe)).lower(trainer.state_shapes(), trainer.epoch(0)).as_text()

    assert program() == program(seed=5, rate=0.3, epochs=9)


@pytest.mark.parametrize("batch_size", [1, 10, 37, 128])
def test_every_test_image_counts_once(batch_size):
    device, data = hardware.detect("float32"), stripes()
    recipe, trainer = trainer_for(tiny(), device)
    variables, images, labels = trainer.initial_state().variables, data["x_test"], data["y_test"]
    logits = jax.jit(lambda: recipe.network.apply(variables, images, False))()
    score = Scorer(recipe.network, device, batch_size)(variables, images, labels)
    assert score.accuracy == np.mean(np.array(logits).argmax(axis=1) == labels)
    assert score.loss == pytest.approx(
        float(optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()), 1e-5
    )


def test_older_gpus_stay_in_float32():
    assert GPU.dtype == jnp.bfloat16
    assert hardware.accelerator(types.SimpleNamespace(device_kind="T4", compute_capability="7.5")).dtype == jnp.float32
