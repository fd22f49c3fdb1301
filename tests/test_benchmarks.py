"""The benchmark's plumbing. Nothing here depends on how long anything takes."""

import json

import psutil
import pytest

from benchmarks import commands, report
from benchmarks.__main__ import OutOfTimeError, ending_at
from benchmarks.cases import RESNET30
from benchmarks.race import ROOT, Contender, race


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
