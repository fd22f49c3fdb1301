"""Whole runs through the Python API."""

import gzip
import json
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import resflax
from resflax import hardware
from tests.helpers import DATA, complete, configured, contents, interrupt, logged, saved_state, tiny, untimed


def injected(learning_rate):
    return optax.inject_hyperparams(optax.sgd)(learning_rate)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, resflax.train(tiny(), folder, DATA)


def test_a_run_learns_and_leaves_its_record(finished):
    folder, (summary, history) = finished
    assert summary["test_accuracy"] == history[-1]["test_accuracy"] > 0.9
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 2
    assert (summary["steps"], summary["test_examples"], summary["parameters"]) == (18, 37, 1271)
    assert summary["images_per_second"] == pytest.approx(18 * 16 / summary["train_seconds"])
    assert json.loads((folder / "summary.json").read_text()) == summary
    assert [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()] == history
    record = json.loads((folder / "config.json").read_text())
    assert (record["format_version"], record["class_names"], record["settings"]["model.depth"]) == (
        1,
        ["0", "1", "2"],
        6,
    )
    assert record["versions"]["jax"] == jax.__version__


@pytest.mark.parametrize("overrides", [("gradients=manual",), ("precision=bfloat16",)], ids=str)
def test_other_paths_learn_too(tmp_path, overrides):
    assert resflax.train(tiny(*overrides), tmp_path, DATA).summary["test_accuracy"] > 0.9


def test_the_tutorial_network_learns_digits_on_hand_derived_rules(tmp_path):
    config = configured("mnist_cnn", "gradients=manual", "train.epochs=8", "data.test_size=1000")
    assert resflax.train(config, tmp_path).summary["test_accuracy"] > 0.75


def test_the_api_sets_no_signal_handler(tmp_path, monkeypatch):
    monkeypatch.delattr(signal, "signal")
    assert resflax.train(tiny(), tmp_path, DATA).summary["steps"] == 18


def test_a_short_run_is_not_spoilt_by_slow_running_statistics(tmp_path):
    assert resflax.train(tiny("model.norm_momentum=0.999"), tmp_path, DATA).summary["test_accuracy"] > 0.9


def test_a_finished_run_is_returned_unchanged_from_wherever_its_data_now_lies(finished, tmp_path):
    folder, result = finished
    before = contents(folder)
    np.savez(tmp_path / "moved.npz", **DATA)
    assert resflax.train(tiny(f"data.source={tmp_path}/moved.npz", "checkpoint.every_seconds=5"), folder) == result
    assert contents(folder) == before


@pytest.mark.parametrize(
    "extra",
    [
        ("augment.flip=alternate", "augment.mixup=0.4", "train.scales=0.75,1", "optimizer.name=muon", "test.shift=1"),
        ("data.validation_size=12", "optimizer.name=adam", "train.accumulate=2", "train.average=0.9"),
    ],
    ids=str,
)
def test_a_resumed_run_is_the_same_run(tmp_path, extra):
    config = tiny("augment.crop=1", "model.dropout=0.1", "schedule.name=cosine", *extra)
    expected = complete(config, tmp_path / "whole")
    for calls in (0, 4, 2, 0, 7):
        interrupt(config, tmp_path / "pieces", calls)
    found = resflax.train(config, tmp_path / "pieces", DATA)
    assert untimed(found) == untimed(expected)
    points = [(row["step"], pytest.approx(row["train_loss"])) for row in found.history]
    assert logged(tmp_path / "pieces", "train/loss") == points


def test_a_run_killed_after_its_last_checkpoint_finishes(finished, tmp_path):
    shutil.copytree(finished[0], tmp_path / "run", ignore=shutil.ignore_patterns("summary.json", "metrics.jsonl"))
    assert resflax.train(tiny(), tmp_path / "run", DATA) == finished[1]


def test_a_stop_during_the_last_scoring_loses_nothing(finished, tmp_path):
    interrupt(tiny(), tmp_path, 20)
    assert saved_state(tmp_path)["step"] == 18
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2
    assert untimed(complete(tiny(), tmp_path)) == untimed(finished[1])


def test_a_run_saved_by_the_first_release_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "runs/format1", tmp_path / "run")
    saved = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    summary, history = resflax.train(tiny("data.validation_size=12"), tmp_path / "run", DATA)
    assert history[: len(saved)] == saved != []
    assert (summary["steps"], summary["test_accuracy"]) == (15, 1)


def test_validation_chooses_the_reported_weights(tmp_path):
    """With random labels the validation score wanders, so the best epoch is not the last."""
    data = DATA | {"y_train": np.random.default_rng(0).integers(3, size=96)}
    summary, history = resflax.train(
        tiny("data.validation_size=30", "data.near_copies=False", "train.epochs=12"), tmp_path / "long", data
    )
    scores = [row["validation_accuracy"] for row in history]
    assert summary["validation_accuracy"] == max(scores) == scores[summary["epoch"] - 1]
    assert summary["epoch"] < 12
    assert "test_accuracy" not in history[0]
    shorter = tiny("data.validation_size=30", "data.near_copies=False", f"train.epochs={summary['epoch']}")
    assert resflax.train(shorter, tmp_path / "short", data).summary["weights_sha256"] == summary["weights_sha256"]


def test_the_default_folder_follows_the_settings(tmp_path, monkeypatch, finished):
    monkeypatch.chdir(tmp_path)
    hashes = [resflax.train(tiny(f"seed={seed}"), data=DATA).summary["weights_sha256"] for seed in (0, 1, 0)]
    assert hashes[0] == hashes[2] == finished[1].summary["weights_sha256"] != hashes[1]
    assert len(list(tmp_path.glob("runs/run-*/summary.json"))) == 2


def test_another_run_in_the_folder_is_refused_with_the_differences(finished):
    with pytest.raises(resflax.UserError, match=r"seed was 0 and is now 1; train\.epochs was 3 and is now 10"):
        resflax.train(tiny("seed=1", "train.epochs=10"), finished[0], DATA)
    with pytest.raises(resflax.UserError, match="the data has changed"):
        resflax.train(tiny(), finished[0], DATA | {"y_test": DATA["y_test"][::-1]})


def test_divergence_stops_the_run_and_keeps_a_finite_checkpoint(tmp_path):
    with pytest.raises(resflax.DivergedError, match=r"at step \d"):
        resflax.train(tiny("optimizer.learning_rate=1e30", "checkpoint.every_seconds=0"), tmp_path, DATA)
    assert not (tmp_path / "summary.json").exists()
    assert all(np.isfinite(array).all() for array in saved_state(tmp_path).values())
    assert "This run diverged" in (tmp_path / "report.html").read_text()


def test_the_start_line_names_the_sizes_and_an_unused_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hardware, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    interrupt(tiny(), tmp_path, 0)
    output = capsys.readouterr()
    assert "in float32: 1,271 parameters; 96 train, 37 test images of 8x8x1 in 3 classes" in output.err
    assert "an NVIDIA GPU that JAX cannot use" in output.err
    assert output.out == ""


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.batch_size=97", "lower it to the 96 training images"),
        ("augment.cutout=8", "must be below the images' 8 pixels"),
        ("model.block=nowhere:Block", "Cannot import nowhere:Block"),
        ("loss.name=optax.softmax_cross_entropy", "cannot take a step"),
        ("optimizer.name=tests.test_train:injected", "would freeze the rate"),
        ("train.accumulate=3", "does not divide among train.accumulate's 3 parts. Set it to 15 or 18"),
        ("optimizer.groups={'*.bais': {}}", "bais matches no parameter"),
        ("loss.name=math:pi", "not a class or a function"),
    ],
)
def test_a_refused_run_leaves_no_folder(tmp_path, setting, message):
    with pytest.raises(resflax.UserError, match=message):
        resflax.train(tiny(setting), tmp_path / "run", DATA)
    assert not (tmp_path / "run").exists()


def test_the_profile_names_layers_and_leaves_the_run_alone(finished, tmp_path):
    assert (
        resflax.train(tiny("profile=True"), tmp_path, DATA).summary["weights_sha256"]
        == finished[1][0]["weights_sha256"]
    )
    events = json.loads(gzip.decompress((tmp_path / "profile/trace.json.gz").read_bytes()))["traceEvents"]
    names = {event.get("name", "") for event in events}
    assert any(name.startswith("backward body/stage2_block1/conv1") for name in names)
    assert "forward body/stem_conv" in (tmp_path / "profile/kernels.txt").read_text()
