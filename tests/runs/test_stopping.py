"""Callbacks, early stopping, and the weights that are kept along the way."""

import json
from pathlib import Path

import numpy as np
import pytest

import resflax
from resflax.main import main
from resflax.models.weights import weights_sha256
from resflax.runs.stopping import Patience
from tests.helpers import DATA, complete, contents, interrupt, task_for, tiny, untimed


def stop_at(epoch):
    return [lambda metrics: metrics["epoch"] == epoch]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return complete(tiny("checkpoint.keep=all"), tmp_path_factory.mktemp("whole"))


def test_callbacks_see_every_epoch_once_even_those_of_an_earlier_call(tmp_path, whole):
    interrupt(tiny(), tmp_path, 10)
    for _ in range(2):
        seen = []
        result = complete(tiny(), tmp_path, callbacks=[seen.append, lambda metrics: "a logger's receipt"])
        assert seen == result.history
        assert untimed(result) == untimed(whole)
    assert [(row["epoch"], row["learning_rate"]) for row in seen] == [(1, 0.1), (2, 0.1), (3, 0.1)]


def test_a_stopped_run_loads_and_is_not_the_whole_run(tmp_path, whole):
    summary, history = complete(tiny(), tmp_path, callbacks=stop_at(2))
    assert (summary["stopped_by"], summary["stopped_at_epoch"], summary["steps"], len(history)) == (
        "callback",
        2,
        12,
        2,
    )
    assert weights_sha256(resflax.load(tmp_path).variables) == summary["weights_sha256"]
    assert weights_sha256(resflax.load(whole.workdir, epoch=2).variables) == summary["weights_sha256"]
    before = contents(tmp_path)
    assert complete(tiny(), tmp_path, callbacks=stop_at(2)).summary == summary
    assert contents(tmp_path) == before

    assert untimed(complete(tiny(), tmp_path)) == untimed(whole)
    assert weights_sha256(resflax.load(tmp_path, epoch=2).variables) == summary["weights_sha256"]


def test_a_call_that_stops_early_never_gets_the_whole_runs_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long = complete(tiny(), None)
    before = contents(Path(long.workdir))
    assert complete(tiny(), None, callbacks=stop_at(1)).summary["steps"] == 6
    with pytest.raises(resflax.UserError, match="stops at epoch 1"):
        complete(tiny(), long.workdir, callbacks=stop_at(1))
    assert contents(Path(long.workdir)) == before


def test_a_callback_that_fails_loses_nothing(tmp_path, whole):
    with pytest.raises(ZeroDivisionError):
        complete(tiny(), tmp_path, callbacks=[lambda metrics: 1 / (metrics["epoch"] - 2)])
    assert untimed(complete(tiny(), tmp_path)) == untimed(whole)


@pytest.mark.parametrize(
    ("accuracies", "expected"), [([5, 4], False), ([5, 4, 5], True), ([5, 4, 6, 6], False), ([1, 5, 4, 3], True)]
)
def test_patience_counts_the_epochs_since_the_last_gain(accuracies, expected):
    assert Patience(2).has_run_out([{"validation_accuracy": value} for value in accuracies]) == expected


def test_early_stopping_ends_the_run_for_good(tmp_path):
    split = "data.validation_size=12"
    full = complete(tiny(split, "train.epochs=9"), tmp_path / "full").history
    accuracies = [row["validation_accuracy"] for row in full]
    end = next(n for n in range(3, 9) if max(accuracies[n - 2 : n]) <= max(accuracies[: n - 2]))
    config = tiny(split, "train.epochs=9", "train.patience=2")
    summary, history = result = complete(config, tmp_path / "early")
    assert (summary["stopped_by"], summary["stopped_at_epoch"]) == ("patience", end)
    assert [row["train_loss"] for row in history] == [row["train_loss"] for row in full[:end]]
    assert complete(config, tmp_path / "early") == result


def test_early_stopping_never_looks_at_the_test_set(tmp_path):
    with pytest.raises(resflax.UserError, match="needs a validation split"):
        complete(tiny("train.patience=2"), tmp_path)


def test_kept_epochs_are_the_weights_of_shorter_runs(tmp_path, whole):
    config = tiny("checkpoint.keep=0,1")
    interrupt(config, tmp_path / "run", 10)  # They load before the run has finished.
    found = [weights_sha256(resflax.load(tmp_path / "run", epoch=epoch).variables) for epoch in (0, 1)]
    assert found[0] == weights_sha256(resflax.init_state(task_for(config)).variables)
    assert found[1] == complete(tiny("train.epochs=1"), tmp_path / "short").summary["weights_sha256"]
    with pytest.raises(resflax.UserError, match=r"did not keep epoch 2\. It kept only 0, 1"):
        resflax.load(tmp_path / "run", epoch=2)


def test_a_result_loads_and_so_does_the_epoch_that_it_scored(tmp_path):
    result = complete(tiny(), tmp_path)
    assert {weights_sha256(resflax.load(result, epoch=epoch).variables) for epoch in (None, 3)} == {
        result.summary["weights_sha256"]
    }


def test_the_commands_take_an_epoch(tmp_path, whole, capsys):
    np.savez(tmp_path / "data.npz", **DATA)
    assert main(["evaluate", f"--workdir={whole.workdir}", "--epoch=1", f"--data={tmp_path}/data.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(whole.history[0]["test_loss"], abs=1e-5)
