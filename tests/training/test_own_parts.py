"""The user's own augmentation, schedule and optimiser, alone and all together with an objective."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import resflax
from examples.auxiliary_loss import MeasuredBlock, small_residuals
from examples.cutmix import cutmix
from examples.sam import sam
from resflax.config.loading import changed
from tests.helpers import DATA, assert_close, complete, interrupt, task_for, tiny, untimed


def weights_of(folder, *overrides, data=DATA, **settings):
    complete(changed(tiny("train.epochs=2", *overrides), settings), folder, data)
    return resflax.load(folder).params


def test_an_augmentation_that_softens_labels_is_label_smoothing(tmp_path):
    def soften(batch, key, num_classes, share):
        return batch._replace(labels=optax.smooth_labels(jax.nn.one_hot(batch.labels, num_classes), share))

    own = weights_of(tmp_path / "own", **{"augment.name": soften, "augment.options": {"share": 0.3}})
    assert_close(own, weights_of(tmp_path / "built_in", "loss.label_smoothing=0.3"), 1e-4)


def test_an_augmentation_changes_the_images_that_train(tmp_path):
    mirrored = DATA | {"x_train": DATA["x_train"][:, :, ::-1]}
    mirror = {"augment.name": lambda batch, key: batch._replace(images=batch.images[:, :, ::-1])}
    own = weights_of(tmp_path / "own", "model.input_norm=scale", **mirror)
    assert_close(own, weights_of(tmp_path / "mirrored", "model.input_norm=scale", data=mirrored), 1e-4)


def test_an_augmentation_gets_a_new_key_at_each_step():
    noise = {"augment.name": lambda batch, key: batch._replace(images=jax.random.uniform(key, batch.images.shape))}
    task = task_for(changed(tiny(), noise))
    assert len({float(batch.images.sum()) for epoch in (0, 1) for batch in resflax.batches(task, epoch)}) == 12


def test_an_optax_schedule_equals_the_built_in_one(tmp_path):
    own = weights_of(tmp_path / "own", **{"schedule.name": optax.cosine_decay_schedule(1.0, 12)})
    assert_close(own, weights_of(tmp_path / "built_in", "schedule.name=cosine"), 1e-4)


def test_a_schedule_gets_the_runs_length_and_its_rate_is_logged(tmp_path):
    config = changed(tiny(), {"schedule.name": lambda step, total_steps: (step + 1) / total_steps})
    rates = [row["learning_rate"] for row in complete(config, tmp_path).history]
    assert rates == pytest.approx([0.1 / 3, 0.2 / 3, 0.1])


def optax_sam(learning_rate):
    climb = optax.chain(optax.contrib.normalize(), optax.sgd(0.05))
    return optax.contrib.sam(optax.sgd(learning_rate, 0.9), climb, opaque_mode=True)


def test_an_optimiser_gets_grad_fn(tmp_path):
    by_optimiser = weights_of(tmp_path / "optimiser", **{"optimizer.name": optax_sam})
    assert_close(by_optimiser, weights_of(tmp_path / "objective", **{"train.objective": sam}), 1e-3)


def test_an_optimiser_gets_the_value_of_the_loss():
    task = task_for(tiny("optimizer.name=optax.polyak_sgd", "optimizer.learning_rate=100"))
    state = resflax.init_state(task)
    stepped, metrics = resflax.train_step(task, state, next(resflax.batches(task, 0)))
    length = optax.tree.norm(optax.tree.sub(stepped.params, state.params))
    assert_close(length, metrics["loss"] / metrics["grad_norm"], 1e-4)


def test_a_line_search_gets_value_fn_within_a_group(tmp_path):
    groups = {"*head*": {"name": lambda learning_rate: optax.lbfgs()}}
    config = changed(tiny("train.batch_size=96", "optimizer.learning_rate=1e-9"), {"optimizer.groups": groups})
    losses = [row["train_loss"] for row in complete(config, tmp_path).history]
    assert losses[0] > losses[1] + 0.01 > losses[2] + 0.02


def test_an_optimiser_that_needs_the_whole_batch_refuses_accumulation(tmp_path):
    with pytest.raises(resflax.UserError, match=r"train\.accumulate=1"):
        complete(changed(tiny("train.accumulate=2"), {"optimizer.name": optax_sam}), tmp_path)


WEIGHTS = np.linspace(0.5, 1.5, 960, dtype=np.float32)


def weighted(apply, params, batch, key, loss):
    total, aux = small_residuals(apply, params, batch, key, loss)
    return total * jnp.asarray(WEIGHTS)[10 * batch.indices].mean(), aux


EVERYTHING = changed(
    tiny("augment.crop=1", "model.dropout=0.1"),
    {
        "model.block": MeasuredBlock,
        "train.objective": weighted,
        "augment.name": cutmix,
        "schedule.name": functools.partial(lambda step, half: 0.5 ** (step / half), half=9),
        "optimizer.name": optax_sam,
    },
)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return complete(EVERYTHING, tmp_path_factory.mktemp("run"))


def test_together_they_resume_to_the_same_bits(tmp_path, undisturbed):
    for calls in (4, 5):
        interrupt(EVERYTHING, tmp_path, calls)
    assert untimed(complete(EVERYTHING, tmp_path)) == untimed(undisturbed)
    assert "train_residual_size" in undisturbed.history[0]


def test_together_they_train_alike_on_several_devices(tmp_path, undisturbed):
    interrupt(EVERYTHING, tmp_path, 2)
    result = complete(EVERYTHING, tmp_path, devices=4)
    assert result.summary["devices"] == 4
    assert untimed(result)[1:] == [pytest.approx(row, abs=1e-3) for row in untimed(undisturbed)[1:]]


def test_together_they_work_in_a_study(tmp_path, undisturbed):
    study, seen = resflax.Study(EVERYTHING, {"all": {}, "slow": {"optimizer.learning_rate": 0.01}}, seeds=1), []
    results = resflax.run_study(study, tmp_path, DATA, [seen.append])
    assert results["runs"][0]["test_accuracy"] == undisturbed.summary["test_accuracy"]
    assert [row["train_loss"] for row in seen[:3]] == [row["train_loss"] for row in undisturbed.history]
    assert [row["variant"] for row in seen] == ["all"] * 3 + ["slow"] * 3
