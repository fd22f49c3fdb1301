"""The benchmark's plumbing. Nothing here depends on how long anything takes."""

import json

import numpy as np
import psutil
import pytest

import resflax
from benchmarks import commands, full_runs, report
from benchmarks.__main__ import OutOfTimeError, ending_at
from benchmarks.cases import RESNET30
from benchmarks.race import ROOT, Contender, race
from tests.helpers import DATA, configured


def test_the_flop_count_is_the_published_one():
    assert RESNET30.train_flops() == 6 * 1_008_407_552


def test_a_race_runs_those_that_are_installed_and_names_the_rest(tmp_path):
    contenders = {"resflax": Contender("ours"), "Flax": Contender("flax_loop"), "Absent": Contender("absent")}
    results = race(contenders, "mnist_cnn", batches=1, rounds=1, cache=str(tmp_path))
    assert results["Absent"] == {"skipped": "benchmarks.peers.absent is not installed"}
    for name in ("resflax", "Flax"):
        assert results[name]["parameters"] == 108_304
        assert {"train", "infer", "peak_bytes"} <= results[name].keys()


def test_the_docs_show_the_saved_results():
    page, files = (ROOT / "docs/performance.md").read_text(), list(ROOT.glob("benchmarks/results/*.json"))
    assert files
    assert [file.name for file in files if report.section(json.loads(file.read_text())) not in page] == []


def test_a_deadline_ends_a_piece_and_its_process(tmp_path):
    script = f"import os, signal; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))\n"
    script += "os.kill(os.getppid(), signal.SIGALRM); signal.pause()"  # As the timer would, without the wait.
    with pytest.raises(OutOfTimeError), ending_at(float("inf")):
        commands.python(str(tmp_path), "-c", script)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_the_docs_show_the_kept_runs():
    assert full_runs.section(full_runs.read_runs()) in (ROOT / "docs/results.md").read_text()


def test_a_kept_run_has_no_local_path_and_gives_its_own_figures(tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    curves = {}
    for name, rate in (("resnet30", 0.1), ("plainnet30", 1e-6)):
        config = configured("mnist_cnn", "train.epochs=6", f"optimizer.learning_rate={rate}", "data.train_size=None")
        config.data.source = str(tmp_path / "data.npz")
        curves[name] = [100 * row["test_accuracy"] for row in resflax.train(config, tmp_path / name).history]
        full_runs.keep(name, tmp_path / name, tmp_path / "kept")
    assert [file for file in tmp_path.glob("kept/*/*") if str(tmp_path) in file.read_text()] == []
    runs, (residual, plain) = full_runs.read_runs(tmp_path / "kept"), map(np.array, curves.values())
    text = full_runs.section(runs)
    assert f"| `resnet30` | 1 | 6 | {residual[-1]:.2f}% | {np.ptp(residual[1:]):.2f} |" in text
    assert f"{(residual - plain)[-1]:+.2f} points at the last epoch, and {(residual - plain)[1:].mean():+.2f}" in text
    assert full_runs.curves(runs).startswith(b"\x89PNG")
