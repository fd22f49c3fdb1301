"""The settings that spend less arithmetic: `train.hardest`, a group's `until` and `test.margin`."""

import jax
import numpy as np
import onnxruntime
import pytest
from scipy.special import softmax

import resflax
from resflax.config.loading import changed
from resflax.models.weights import by_name
from resflax.training.compiled import program_text, step_program
from resflax.training.phases import Phase
from resflax.training.selection import SHARPNESS, choose
from tests.helpers import DATA, complete, interrupt, saved_state, task_for, tiny, untimed

CNN = ("model.name=cnn", "model.depth=20", "model.global_pool=avg")
FIRST, SECOND, HEAD = 2 * 64 * 9 * 4, 2 * 16 * 9 * 4 * 8, 2 * 8 * 3
"""The operations of each layer of that CNN, on one image."""


def test_an_example_is_chosen_by_its_error():
    errors = np.array([0.1, 0.2, 0.4, 0.0], np.float32)
    draws = jax.vmap(lambda key: choose(key, errors, 2))(jax.random.split(jax.random.key(0), 20_000))
    assert (draws[:, 0] != draws[:, 1]).all()
    chances = errors**SHARPNESS / np.sum(errors**SHARPNESS)
    np.testing.assert_allclose(np.bincount(draws[:, 0], minlength=4) / len(draws), chances, atol=0.01)


def test_the_state_remembers_the_error_on_each_example(tmp_path):
    result = complete(tiny(*CNN, "train.hardest=1,0.5,0.25", "optimizer.learning_rate=1e-12"), tmp_path)
    chances = softmax(resflax.load(result).logits(DATA["x_train"]), axis=1)
    np.testing.assert_allclose(saved_state(tmp_path)["errors"], 1 - chances[np.arange(96), DATA["y_train"]], atol=1e-5)
    assert result.summary["flops"] == (FIRST + SECOND + HEAD) * (3 * (96 + 48 + 24) + 37)
    assert result.history[-1]["train_loss"] == pytest.approx(result.history[0]["train_loss"], rel=0.5)


def counting_mislabelled(apply, params, batch, key, loss):
    logits, model_state = apply(params, batch.images, key)
    return loss(logits, batch.labels), resflax.Aux(logits, model_state, {"mislabelled": batch.indices < 6})


def test_training_returns_to_the_examples_that_it_gets_wrong(tmp_path):
    labels = np.concatenate([(DATA["y_train"][:6] + 1) % 3, DATA["y_train"][6:]])
    config = changed(tiny("train.epochs=6", "train.hardest=1,1,0.25"), {"train.objective": counting_mislabelled})
    shares = [row["train_mislabelled"] for row in complete(config, tmp_path, DATA | {"y_train": labels}).history]
    assert shares[0] == pytest.approx(6 / 96)
    assert shares[4] >= 5 / 24


def test_choosing_is_the_same_when_resumed_or_streamed_to_two_devices(tmp_path):
    config = tiny(*CNN, "train.hardest=1,0.5,0.5", "train.accumulate=2", "augment.mixup=0.2")
    whole = untimed(complete(config, tmp_path / "whole"))
    interrupt(config, tmp_path / "resumed", calls=10)
    assert untimed(complete(config, tmp_path / "resumed")) == whole
    streamed = complete(changed(config, {"data.stream": True}), tmp_path / "streamed", devices=2)
    assert streamed.history[-1]["train_loss"] == pytest.approx(whole[-1]["train_loss"], rel=1e-4)
    with pytest.raises(resflax.UserError, match=r"train\.hardest=1"):
        next(resflax.batches(task_for(config), 1))


def ending(groups, *overrides):
    config = tiny(*CNN, "train.epochs=4", "schedule.name=linear", "checkpoint.keep=all", *overrides)
    return changed(config, {"optimizer.groups": groups})


def test_a_group_that_ends_early_takes_the_whole_schedule_and_then_stays(tmp_path):
    """With the other layers frozen, a group that trains for half of four epochs repeats a run of two."""
    others = {"*": {"rate_scale": 0}}
    early = complete(ending(others | {"body.head.*": {"until": 0.5}}), tmp_path / "early")
    short = complete(ending(others | {"body.head.*": {}}, "train.epochs=2"), tmp_path / "short")
    found, expected = (resflax.load(run).params["body"]["head"]["kernel"] for run in (early, short))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_an_ended_layer_is_left_alone_and_its_backward_is_neither_run_nor_counted(tmp_path):
    config = ending({"body.stage1_*": {"until": 0.5}}, "optimizer.name=muon", "schedule.name=constant")
    result = complete(config, tmp_path)
    second, last = (by_name(resflax.load(result, epoch=epoch).params) for epoch in (2, 4))
    assert [name for name in last if np.array_equal(second[name], last[name])] == ["body.stage1_conv1.kernel"]
    every, ended = 3 * (FIRST + SECOND + HEAD), FIRST + 2 * SECOND + 3 * HEAD
    assert result.summary["flops"] == 96 * 2 * (every + ended) + 37 * (FIRST + SECOND + HEAD)
    task = task_for(config)
    backward = "transpose(jvp(Network))/body/stage1_conv1"
    assert backward in step_program(task, Phase()).compile().as_text()
    assert backward not in program_text(task)


def test_only_unsure_images_get_more_views(tmp_path):
    config = tiny(*CNN, "test.mirror=True", "test.shift=1", "train.epochs=1")
    plain, every = resflax.load(complete(config, tmp_path / "every")).view_logits(DATA["x_test"])
    gaps = np.diff(np.sort(plain, axis=1))[:, -1]
    margin = float(np.sort(gaps)[9:11].mean())
    result = complete(changed(config, {"test.margin": margin}), tmp_path / "some")
    classifier, expected = resflax.load(result), np.where(gaps[:, None] < margin, every, plain)
    np.testing.assert_allclose(classifier.logits(DATA["x_test"]), expected, atol=1e-5)
    assert result.summary["flops"] == (FIRST + SECOND + HEAD) * (3 * 96 + 37 + 5 * 10)
    classifier.export(tmp_path / "model.onnx")
    images = DATA["x_test"].reshape(-1, *classifier.image_shape)
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["logits"], {"images": images})[0]
    np.testing.assert_allclose(exported, expected, atol=1e-4)
