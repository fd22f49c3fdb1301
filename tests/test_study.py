import dataclasses
import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from resflax import experiment as train
from resflax import hardware
from resflax.config.studies import plan_study, shipped_studies
from resflax.main import main
from resflax.runs import spec
from resflax.runtime.lanes import run_in_lanes
from resflax.training import lanes
from tests.helpers import DATA, StopAt, complete, contents, on_disk, task_for, tiny, tiny_flags

VARIANTS = {"<b>fast</b>": {}, "../slow": {"optimizer.learning_rate": 1e-5}, "wild": {"optimizer.learning_rate": 1e30}}


@pytest.fixture(autouse=True)
def no_run_reports(monkeypatch):
    """They would take most of the time."""
    monkeypatch.setattr(train, "write_run_report", lambda *_: None)


@pytest.fixture
def study(tmp_path):
    def study(*flags, status=0, **fields):
        (tmp_path / "mine.py").write_text(
            f"import resflax\ndef get_config(): return resflax.Study(resflax.default_config(), **{fields!r})"
        )
        command = [
            "study",
            f"--config={tmp_path}/mine.py",
            f"--workdir={tmp_path}/study",
            *tiny_flags(tmp_path),
            *flags,
        ]
        assert main(command) == status
        return json.loads((tmp_path / "study/results.json").read_text()) if status == 0 else None

    return study


def test_a_study_compares_survives_divergence_and_grows(study, tmp_path, capsys, monkeypatch):
    calls = []
    for name in ("load_dataset", "make_task"):
        real = getattr(spec, name)
        monkeypatch.setattr(spec, name, lambda *a, f=real, **k: calls.append(f.__name__) or f(*a, **k))
    results = study(variants=VARIANTS, seeds=2)
    assert calls == ["load_dataset", "make_task"]
    assert [(run["variant"], run["seed"]) for run in results["runs"]] == [(v, s) for s in (0, 1) for v in VARIANTS]
    fast, slow, wild = results["variants"]
    scores = np.array([run["test_accuracy"] for run in results["runs"]], float).reshape(2, 3)
    assert fast["mean"] == scores[:, 0].mean() > 0.9
    assert slow["difference"]["mean"] == pytest.approx((scores[:, 1] - scores[:, 0]).mean())
    assert (wild["diverged"], wild["mean"], wild["difference"]["pairs"]) == (2, None, 0)
    assert "wild diverged with seed 1" in capsys.readouterr().out
    page = (tmp_path / "study/report.html").read_text()
    assert "&lt;b&gt;fast" in page
    assert "<b>fast" not in page
    assert {path.stem for path in (tmp_path / "study/figures").iterdir()} == {"curves", "differences", "gradients"}
    sizes = np.load(tmp_path / "study" / results["runs"][1]["folder"] / "details.npz")["gradient_sizes"]
    assert sizes.shape == (2, 6)
    np.testing.assert_allclose(sizes[0], sizes[1], rtol=0.05)  # At that rate the weights have hardly moved.

    before = contents(tmp_path / "study/runs")
    grown = study("--config.seeds=3", variants=VARIANTS | {"new": {"optimizer.learning_rate": 0.05}})
    assert "Run 6 of 6: new, seed 2" in capsys.readouterr().err
    assert before.items() <= contents(tmp_path / "study/runs").items()
    assert [run for run in results["runs"] if run not in grown["runs"]] == []

    moved = shutil.move(tmp_path / "study", tmp_path / "moved")
    (moved / "results.json").unlink()
    assert main(["report", f"--workdir={moved}"]) == 0
    assert json.loads((moved / "results.json").read_text()) == grown


def test_shards_share_the_runs_and_a_stopped_one_resumes(study, tmp_path, monkeypatch):
    fields = dict(variants={"only": {}}, seeds=range(5, 8))
    with monkeypatch.context() as patches:
        patches.setattr("resflax.runtime.signals.threading", type("", (), {"Event": lambda: StopAt(30)}))
        study("--shard=0/2", status=75, **fields)
    assert [run["status"] for run in study("--shard=0/2", **fields)["runs"]] == ["finished", "pending", "finished"]
    for part, value in (("ID", "2"), ("MIN", "1"), ("MAX", "2"), ("COUNT", "2")):
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{part}", value)
    runs = study(**fields)["runs"]
    assert [run["status"] for run in runs] == ["finished"] * 3


@pytest.mark.skipif(hardware.cpu().cores < 2, reason="It needs two cores, on Linux.")
def test_long_runs_train_side_by_side_to_the_same_result(study, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(lanes, "LONG_RUN_FLOPS", 0)
    monkeypatch.setattr(lanes, "host_memory", lambda: 2**36)
    runs = study(variants={"only": {}}, seeds=2)["runs"]
    said = capsys.readouterr().err
    assert said.count("Training 2 runs at a time") == said.count("Run 2 of 2") == 1
    for run in runs:
        alone = complete(tiny(f"seed={run['seed']}"), tmp_path / str(run["seed"])).summary
        assert on_disk(tmp_path / "study" / run["folder"]).summary["test_loss"] == pytest.approx(
            alone["test_loss"], rel=1e-3
        )


def test_runs_go_side_by_side_only_if_they_fill_the_cores_and_fit(monkeypatch):
    task = task_for(tiny())
    task = dataclasses.replace(task, hardware=dataclasses.replace(task.hardware, cores=2))
    assert lanes.lanes_for([task] * 2) == 1
    monkeypatch.setattr(lanes, "LONG_RUN_FLOPS", 0)
    monkeypatch.setattr(lanes, "host_memory", lambda: 2**36)
    assert [lanes.lanes_for([task] * count) for count in (0, 1, 2, 3, 4, 9)] == [1, 1, 2, 1, 2, 2]
    monkeypatch.setattr(lanes, "host_memory", lambda: 2**32)
    assert lanes.lanes_for([task] * 2) == 1


@pytest.mark.skipif(hardware.cpu().cores < 2, reason="It needs two cores, on Linux.")
def test_lanes_have_their_own_cores_and_all_stop_together():
    stop, script = threading.Event(), "import os, sys; print(*os.sched_getaffinity(0), file=sys.stderr)"
    commands = [[sys.executable, "-c", code] for code in ("import signal; signal.pause()", script)]
    ending = run_in_lanes(commands, 2, stop)
    place, cores = next(ending)
    assert (place, len(cores.split())) == (1, hardware.cpu().cores // 2)
    stop.set()
    assert [*ending] == [(0, "")]


def test_a_grid_ranks_on_validation_whatever_the_test_set_says(study, tmp_path, capsys):
    np.savez(tmp_path / "wrong.npz", **DATA | {"y_test": (DATA["y_test"] + 1) % 3})
    grid = {"optimizer.learning_rate": [1e-6, 1e-5, 0.1]}
    results = study(f"--config.data.source={tmp_path}/wrong.npz", grid=grid, seeds=1)
    winner = results["winner"]
    assert (results["metric"], winner["variant"]) == ("validation_accuracy", "learning_rate=0.1")
    assert winner["test_accuracy"] < max(run["test_accuracy"] for run in results["runs"])
    assert (tmp_path / "study" / winner["folder"] / "summary.json").exists()
    output = capsys.readouterr().out
    assert winner["folder"] in output
    assert "edge of the grid, with the highest optimizer.learning_rate" in output


@pytest.mark.parametrize(
    ("flags", "fields", "message"),
    [
        ([], {}, "either `variants` or a `grid`"),
        ([], {"variants": {"a": {"model.shortcut": False}}}, "Variant a: There is no setting model.shortcut"),
        ([], {"variants": {"a": {}, "b": {"augment.crop": 99}}}, "Variant b: augment.crop is 99"),
        ([], {"variants": ["a"]}, "must be a dict"),
        ([], {"variants": {"a": {"seed": 1}}}, "sets each run's seed"),
        ([], {"variants": {"a": {"train.epochs": 1}}}, "differ in train.epochs"),
        ([], {"grid": [{"model.dropout": [0.1]}]}, "must be one dict"),
        ([], {"grid": {"data.train_size": [50, 90]}}, "would rank on different images"),
        ([], {"grid": {"model.dropout": 0.1}}, "must be a list"),
        ([], {"grid": {"augment.crop": range(10**9)}}, "10,000 runs"),
        (["--config.seeds=1,1"], {"variants": {"a": {}}}, "different seeds"),
        (["--config.variants=b"], {"variants": {"a": {}}}, "no variant b"),
        (["--shard=2/2"], {"variants": {"a": {}}}, "from 0 to N-1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(study, tmp_path, capsys, flags, fields, message):
    study(*flags, status=2, **fields)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_a_folder_that_is_not_a_study_is_left_alone(study, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/results.json").write_text("mine")
    study(status=2, variants={"a": {}})
    assert [path.read_text() for path in (tmp_path / "study").iterdir()] == ["mine"]


def test_another_studys_folder_is_refused(study, tmp_path, capsys):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/study.json").write_text(json.dumps({"format_version": 1, "name": "theirs", "runs": []}))
    study(status=2, variants={"a": {}})
    assert "holds the study theirs" in capsys.readouterr().err


def test_numpy_values_in_a_grid_become_plain_ones(tmp_path):
    study = "resflax.Study('quickstart', grid={'train.batch_size': list(2 ** numpy.arange(4, 6))})"
    (tmp_path / "a.py").write_text(f"import numpy, resflax\nget_config = lambda: {study}")
    assert json.dumps(plan_study(tmp_path / "a.py", {}).changes["batch_size=32"]) == '{"train.batch_size": 32}'


def test_the_study_of_parts_changes_something_in_every_variant():
    configs = plan_study("parts", {}).configs.values()
    assert len({str(config) for config in configs}) == len(configs) > 1


@pytest.mark.parametrize("name", sorted(set(shipped_studies()) - {"parts", "normalization"}))
def test_each_shipped_study_sets_plain_beside_residual(name):
    plan = plan_study(f"configs/studies/{name}.py", {})
    shortcuts = [config.model.shortcuts for config in plan.configs.values()]
    assert (shortcuts[0], 2 * sum(shortcuts)) == (False, len(shortcuts))
    assert len(plan.seeds) >= 3


def test_the_normalization_study_crosses_each_kind_with_the_zero_start():
    models = [config.model for config in plan_study("normalization", {}).configs.values()]
    assert [(model.normalization, model.zero_init, model.depth) for model in models] == [
        (kind, from_zero, 56) for kind in ("batch", "group", "none") for from_zero in (False, True)
    ]


def test_a_released_study_opens_and_its_run_can_be_continued(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "runs/study1", tmp_path / "study")
    saved = json.loads((folder / "results.json").read_text())
    run = folder / saved["runs"][0]["folder"]
    assert [main(["report", f"--workdir={path}"]) for path in (folder, run)] == [0, 0]
    assert json.loads((folder / "results.json").read_text())["runs"] == [
        run | {"test_examples": 37} for run in saved["runs"]
    ]
    assert (folder / "figures/gradients.png").exists()
    assert (run / "figures/confusion.png").exists()
    assert complete(tiny(f"continue_from={run}", "train.epochs=4"), tmp_path / "longer").summary["steps"] == 24
