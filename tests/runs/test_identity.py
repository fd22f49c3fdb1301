"""A result never stands for code, weights or a run that did not produce it, and an upgrade loses no run."""

import functools
import importlib
import json
import os
import shutil
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import resflax
from resflax.config import release
from resflax.config.loading import changed
from tests.helpers import DATA, PROGRAM, complete, contents, interrupt, tiny, tiny_flags, untimed


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def clone(tmp_path):
    """A copy of the package that is a release, and a function that runs it."""
    shutil.copytree(release.PACKAGE, tmp_path / "resflax", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(release.PACKAGE.parent / "configs", tmp_path / "configs")
    (tmp_path / "resflax/config/release.json").write_text(release.manifest())
    (tmp_path / "defaults.py").write_text("from resflax import default_config as get_config")
    command = [*PROGRAM, "--config=defaults.py", *tiny_flags(tmp_path, "train.epochs=1")]
    return lambda *more: subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, text=True)


def test_an_edit_to_resflax_trains_afresh_and_a_new_release_does_not(clone, tmp_path):
    assert clone().returncode == 0
    (first,) = (tmp_path / "runs").iterdir()
    edit(tmp_path / "resflax/training/objective.py", "return loss(logits", "return -loss(logits")
    assert "resflax/training/objective.py has changed" in clone(f"--workdir={first}").stderr
    assert clone().returncode == 0
    (second,) = {*(tmp_path / "runs").iterdir()} - {first}
    losses = [json.loads((run / "metrics.jsonl").read_text())["train_loss"] for run in (first, second)]
    assert losses[0] > 0 > losses[1]

    shutil.copy(Path(release.PACKAGE.parent, "Makefile"), tmp_path)
    subprocess.run(["make", "release", f"PYTHON={sys.executable}"], cwd=tmp_path, check=True)
    assert f"{first.name} has already finished" in clone().stderr


def test_resflax_edited_while_it_is_loaded_is_refused(clone, tmp_path):
    script = (
        "import pathlib, resflax; train = resflax.train\n"
        "file = pathlib.Path('resflax/training/step.py'); file.write_text(file.read_text() + '# An edit.')\n"
        "train(resflax.get_config())"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "resflax/training/step.py has changed since resflax was imported" in result.stderr


def test_a_module_edited_after_its_import_is_recorded_as_the_code_that_ran(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("stale.py").write_text("def loss(logits, labels, ops):\n    return 1 * ops.cross_entropy(logits, labels)\n")
    module, config = importlib.import_module("stale"), tiny("loss.name=stale:loss", "train.epochs=1")
    edit(Path("stale.py"), "1 *", "-1 *")
    os.utime("stale.py", (4e9, 4e9))
    old = resflax.train(config, data=DATA)
    assert "stale.py has been edited since it was imported" in capsys.readouterr().err
    importlib.reload(module)
    new = resflax.train(config, data=DATA)
    del sys.modules["stale"]
    assert old.workdir != new.workdir
    assert old.history[0]["train_loss"] > 0 > new.history[0]["train_loss"]


@pytest.mark.parametrize("remembering", [jax.jit, functools.cache])
def test_a_helper_does_not_remember_a_value_from_before_an_edit(tmp_path, remembering):
    helper = remembering(lambda: sign)

    def loss(logits, labels, ops):
        return helper() * ops.cross_entropy(logits, labels)

    sign = 1.0
    assert helper() == 1
    sign = -1.0
    assert complete(changed(tiny("train.epochs=1"), {"loss.name": loss}), tmp_path).history[0]["train_loss"] < 0


def test_a_study_trains_an_edited_variant_again_and_no_other(tmp_path):
    def study(scale):
        variants = {
            "base": {},
            "own": {"loss.name": lambda logits, labels, ops: scale * ops.cross_entropy(logits, labels)},
        }
        results = resflax.run_study(resflax.Study(tiny("train.epochs=1"), variants, seeds=2), tmp_path, DATA)
        return [run["folder"] for run in results["runs"]]

    assert [a == b for a, b in zip(study(1), study(2), strict=True)] == [True, False, True, False]


def test_two_parents_with_the_same_best_weights_are_two_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = complete(tiny("data.validation_size=12"), "a")
    b = complete(tiny("continue_from=a", "train.epochs=4", "optimizer.learning_rate=30"), "b")
    assert a.summary["weights_sha256"] == b.summary["weights_sha256"]
    from_b, from_a = (complete(tiny(f"continue_from={name}", "train.epochs=5"), None) for name in "ba")
    assert from_a.workdir != from_b.workdir
    assert untimed(from_a) == untimed(complete(tiny("data.validation_size=12", "train.epochs=5"), "long"))


def test_a_run_resumes_after_an_upgrade_and_records_both_versions(tmp_path, monkeypatch, capsys):
    config, version = tiny("optimizer.name=optax.lion", "optimizer.learning_rate=0.01"), metadata.version
    interrupt(config, tmp_path, 4)
    monkeypatch.setattr(metadata, "version", lambda name: "9.9" if name == "optax" else version(name))
    complete(config, tmp_path)
    assert "Resuming from step" in capsys.readouterr().err
    record = json.loads((tmp_path / "config.json").read_text())
    assert record["code_fingerprints"] == {}
    assert [entry["versions"]["optax"] for entry in record["trained_by"]] == [version("optax"), "9.9"]
    assert 0 == record["trained_by"][0]["from_step"] < record["trained_by"][1]["from_step"]


@pytest.mark.skipif(not shutil.which("git"), reason="It needs git.")
def test_the_projects_commit_is_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *command], check=True)
    complete(tiny(), "run")
    (entry,) = json.loads(Path("run/config.json").read_text())["trained_by"]
    assert entry["commits"]["project"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()


def test_a_classifier_uses_the_weights_that_it_is_given(tmp_path):
    complete(tiny(), tmp_path)
    classifier, images = resflax.load(tmp_path), DATA["x_test"]
    before, variables = classifier.logits(images), classifier.variables
    classifier.params = jax.tree.map(lambda weights: np.where(abs(weights) < 0.3, 0, weights), classifier.params)
    expected = classifier.network.apply(classifier.variables, images, train=False)
    assert abs(expected - before).max() > 0.1
    np.testing.assert_allclose(classifier.logits(images), expected, atol=1e-4)
    classifier.export(tmp_path / "pruned.safetensors")
    np.testing.assert_allclose(resflax.load(tmp_path / "pruned.safetensors").logits(images), expected, atol=1e-4)

    classifier.variables = variables
    np.testing.assert_array_equal(classifier.logits(images), before)
    head = classifier.params["body"]["head"]
    with pytest.raises(ValueError, match="read-only"):
        head["bias"][0] = 1
    head["bias"] = head["bias"] + 1
    np.testing.assert_allclose(classifier.logits(images), before + 1, atol=1e-5)


def test_other_weights_in_the_runs_file_are_named(tmp_path, capsys):
    complete(tiny(), tmp_path)
    before, file = resflax.load(tmp_path).logits(DATA["x_test"]), tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({name: np.array(2 * x) for name, x in safetensors.numpy.load_file(file).items()}, file)
    np.testing.assert_array_equal(resflax.load(tmp_path).logits(DATA["x_test"]), before)
    assert "differs from the weights that the run scored, so those in its checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize("fate", ["deleted", "renamed"])
@pytest.mark.parametrize("epoch", [1, 3])
def test_a_job_whose_folder_was_replaced_stops_and_writes_nothing(tmp_path, fate, epoch):
    folder, seen = tmp_path / "run", {}

    def wait_for_the_writer():
        """The metrics are written in the background, and TensorBoard's go last."""
        while sum(file.read_bytes().count(b"train/loss") for file in folder.glob("tensorboard/events*")) < epoch:
            time.sleep(0.01)

    def replace(metrics):
        if metrics["epoch"] == epoch:
            wait_for_the_writer()
            shutil.rmtree(folder) if fate == "deleted" else folder.rename(tmp_path / "old")
            complete(tiny("seed=1"), folder)
            seen.update(contents(folder))

    with pytest.raises(resflax.UserError, match="was deleted, moved or replaced"):
        complete(tiny(), folder, callbacks=[replace])
    assert contents(folder) == seen
