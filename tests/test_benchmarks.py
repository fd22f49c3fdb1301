"""The benchmark's plumbing. Nothing here depends on how long anything takes."""

import json

from benchmarks import report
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
