"""Folders that release 0.3.0 wrote, finished and unfinished, still open and resume.

The archive holds a small project: `photos/` and `data.npz` (both `helpers.DATA`), the user's module `mine.py`, six runs
in their default folders, and a study. `expected.json` has each run's overrides of `helpers.tiny`, and the result that
0.3.0 reached when it was not interrupted. The reports were left out, to keep the archive small.
"""

import json
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import resflax
from resflax.data import augment
from resflax.main import main
from tests.helpers import DATA, TINY, assert_close, contents, on_disk, tiny

FINISHED, UNFINISHED = ["photos", "own_block"], ["averaged", "own_code", "longer", "tuned"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("release-0.3.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield json.loads(Path("expected.json").read_text())
    sys.modules.pop("mine", None)


def assert_same_history(found, expected):
    assert len(found) == len(expected)
    for row, old in zip(found, expected, strict=True):
        old = {key: value for key, value in old.items() if key != "train_seconds"}
        assert {key: row[key] for key in old} == pytest.approx(old, abs=2e-3)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_found_and_used_and_not_changed(released, name, capsys):
    run, before = released[name], contents(Path("runs"))
    assert resflax.train(tiny(*run["overrides"])) == (run["summary"], run["history"])
    assert main(["evaluate", f"--workdir={run['folder']}", "--json", "--trust-code"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(run["summary"]["test_loss"], abs=1e-5)
    assert resflax.load(run["folder"], trust_code=True).logits(DATA["x_test"]).shape == (37, 3)
    assert contents(Path("runs")) == before
    assert main(["report", f"--workdir={run['folder']}"]) == 0
    assert "Confusion matrix" in Path(run["folder"], "report.html").read_text()


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_is_found_and_ends_as_it_would_have(released, name, capsys, monkeypatch):
    # 0.3.0 drew mixup's shares with JAX's sampler. Only the same draws can show that the rest of its state came back.
    monkeypatch.setattr(augment, "symmetric_beta", lambda key, alpha: jax.random.beta(key, alpha, alpha))
    run = released[name]
    summary, history = resflax.train(tiny(*run["overrides"]))
    assert "Resuming from step" in capsys.readouterr().err
    assert json.loads(Path(run["folder"], "summary.json").read_text()) == summary
    assert_same_history(history, run["history"])


def test_a_run_whose_code_has_been_edited_since_is_refused(released):
    Path("mine.py").write_text(Path("mine.py").read_text().replace("2 *", "30 *"))
    with pytest.raises(resflax.UserError, match=r"the code of loss\.name has changed"):
        resflax.train(tiny(*released["own_code"]["overrides"]), released["own_code"]["folder"])


def test_a_study_trains_nothing_again(released):
    before, saved = contents(Path("study/runs")), json.loads(Path("study/results.json").read_text())
    flags = [f"--config.{setting}" for setting in (*TINY, "data.source=data.npz")]
    assert main(["study", "--config=study.py", "--workdir=study", *flags]) == 0
    assert contents(Path("study/runs")) == before
    results = json.loads(Path("study/results.json").read_text())
    for variant in results["variants"]:  # 0.3.0 gave no interval for a small test set.
        assert variant.pop("examples") == 37
        low, high = variant.pop("interval")
        assert low < variant["mean"] <= high
    assert [run.pop("test_examples") for run in results["runs"]] == [37, 37]
    assert results == saved


@pytest.fixture
def mixed(tmp_path, monkeypatch):
    """Runs of 0.3.0 on wide, deep and transparent images with subjects and near copies."""
    with tarfile.open(Path(__file__).with_name("release-0.3.0-images.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_a_finished_run_keeps_its_crop_scale_and_split(mixed, capsys):
    assert main(["evaluate", "--workdir=finished", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["examples"], scores["loss"]) == pytest.approx(
        [mixed["summary"][f"test_{k}"] for k in ("examples", "loss")], abs=1e-5
    )
    resflax.load("finished").export("a.safetensors")
    for source in ("finished", "finished/weights.safetensors", "a.safetensors"):
        assert_close(resflax.load(source).logits("mixed"), np.float32(mixed["logits"]), 1e-4)
    assert resflax.build_task(tiny(*mixed["overrides"])).data.fingerprint != mixed["data_fingerprint"]


def test_an_unfinished_run_resumes_and_a_finished_one_continues_by_its_own_rules(mixed):
    assert main(["resume", "--workdir=unfinished"]) == 0
    assert_same_history(on_disk(Path("unfinished")).history, mixed["history"])
    assert_close(resflax.load("unfinished").logits("mixed"), np.float32(mixed["logits"]), 2e-3)
    assert main(["resume", "--workdir=unfinished"]) == main(["evaluate", "--workdir=unfinished"]) == 0
    assert resflax.train(tiny(*mixed["overrides"], "continue_from=finished", "train.epochs=4")).summary["epoch"]
