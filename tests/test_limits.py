"""Long runs, large models and faults of the machine: each ends in proportion, or in a line that helps."""

import json
import os
import signal
import subprocess
import tracemalloc

import numpy as np
import pytest

import resflax
from resflax.analysis.inspection import predictions
from resflax.data.dataset import Split
from resflax.main import main
from resflax.runs.location import Location
from resflax.runs.metrics import MetricsWriter
from resflax.runtime.memory import host_memory
from resflax.training.evaluation import Metrics
from tests.helpers import DATA, PROGRAM, complete, logged, tiny, tiny_flags


def test_a_closed_terminal_saves_and_a_closed_pipe_trains_on(tmp_path, request):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under `nohup`, the run would rightly ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    command = [*PROGRAM, f"--workdir={tmp_path}/run", *tiny_flags(tmp_path, "train.epochs=150")]
    for hangs_up, status in [(True, 75), (False, 0)]:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            next(line for line in process.stdout if "train loss" in line)
            process.stdout.close()
            if hangs_up:
                process.send_signal(signal.SIGHUP)
        assert process.returncode == status
        assert any(tmp_path.glob("run/checkpoints/*/commit_success.txt"))
    assert json.loads((tmp_path / "run/summary.json").read_text())["steps"] == 900


def test_a_damaged_compiled_program_is_replaced_and_a_full_disk_is_named(tmp_path):
    complete(tiny(), tmp_path / "run")
    np.savez(tmp_path / "data.npz", **DATA)
    command = [*PROGRAM, "evaluate", f"--workdir={tmp_path}/run", f"--data={tmp_path}/data.npz"]
    options = dict(env=os.environ | {"RESFLAX_CACHE": str(tmp_path / "cache")}, stderr=subprocess.PIPE, text=True)
    assert subprocess.run(command, stdout=subprocess.DEVNULL, **options).stderr == ""
    (entry,) = tmp_path.glob("cache/compiled/*eval_step*")
    os.truncate(entry, 100)
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run(command, stdout=full, **options)
    assert (result.returncode, result.stderr) == (2, "resflax: Cannot write the output: No space left on device.\n")
    assert entry.stat().st_size > 100


@pytest.mark.parametrize("kept", [lambda text: text[:-30], lambda text: text.partition("\n")[0] + "\n"])
def test_truncated_metrics_are_named_with_a_remedy_that_works(tmp_path, kept, capsys):
    history, file = complete(tiny(), tmp_path).history, tmp_path / "metrics.jsonl"
    file.write_text(kept(file.read_text()))
    assert main(["report", f"--workdir={tmp_path}"]) == 2
    assert "metrics.jsonl is damaged or cut short" in capsys.readouterr().err
    (tmp_path / "summary.json").unlink()
    assert complete(tiny(), tmp_path).history == history


@pytest.mark.parametrize("in_bucket", [False, True])
def test_many_epochs_write_in_proportion(tmp_path, monkeypatch, in_bucket):
    written, write = [], Location.write
    monkeypatch.setattr(Location, "write", lambda file, content: (written.append(len(content)), write(file, content)))
    rows = [{"epoch": n, "step": n, "train_loss": 1.0} for n in range(1, 1501)]
    with MetricsWriter(Location(str(tmp_path), Location.of(tmp_path).fs, in_bucket)) as writer:
        for row in rows:
            writer.add([row])
            writer._writing[-1].result()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == 2
    assert sum(written) < 60 * sum(path.stat().st_size for path in files)
    assert [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()] == rows
    assert [step for step, _ in logged(tmp_path, "train/loss")] == [row["step"] for row in rows]


def test_many_classes_take_little_more_memory_than_their_logits():
    labels, images = np.arange(4000, dtype=np.int32), np.zeros((4000, 8, 8, 1), np.uint8)
    task = resflax.build_task(tiny(), DATA | {"class_names": np.arange(20_000)})
    variables = resflax.init_state(task).variables
    task.evaluator.logits(variables, images[:500])
    tracemalloc.start()
    logits = task.evaluator.logits(variables, images).mean
    Metrics.of(logits, labels), predictions(Split(images, labels), logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * logits.nbytes


def test_what_is_too_large_is_refused_with_the_setting_to_lower(tmp_path):
    with pytest.raises(resflax.UserError, match="1 to 1,000,000"):
        tiny("train.epochs=2000000000")
    with pytest.raises(resflax.UserError, match=r"Lower model\.widths"):
        complete(tiny("model.widths=100000,100000"), tmp_path)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/slurm/job_7/step_0/task_0", {"slurm/job_7/memory.max": 1000, "slurm/job_7/step_0/memory.max": "max"}),
        (
            "9:cpu:/a\n5:memory:/job/step",
            {"memory/job/memory.limit_in_bytes": 1000, "memory/memory.limit_in_bytes": 2**63},
        ),
        ("0::/a/path/that/the/container/hides", {"memory.max": 1000}),
    ],
)
def test_a_memory_limit_is_found_on_any_control_group_above_the_process(tmp_path, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": n for name, n in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert host_memory(tmp_path) == 1000
