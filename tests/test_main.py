import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from resflax.main import main
from tests.helpers import TINY, stripes


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["--config.train.epoch=3"], "train.epochs"),
        (["--config.train.epochs", "x"], "whole number"),
        (["--config=resnet31"], "resnet30"),
        (["--config.data.source=missing.npz"], "does not exist"),
        (["trian"], "invalid choice"),
        (["--epochs=3"], "--epochs"),
        (["--config=configs/studies/quick.py"], "resflax study"),
        (["study", "--config=configs/resnet20.py"], "not a study"),
        (["report"], "needs --workdir"),
        (["report", "--workdir=nowhere"], "no run or study"),
        (["report", "--workdir=a", "--config.seed=1"], "does not take --config.seed"),
        (["evaluate"], "needs --workdir"),
        (["evaluate", "--workdir=a", "photos"], "does not take photos"),
        (["predict", "--workdir=a"], "needs a PATH"),
        (["predict", "a.png", "--workdir=nowhere", "b.png"], "no run in nowhere"),
        (["predict", "--workdir=a", "--top-k=0", "a.png"], "--top-k is 0"),
        (["export", "--workdir=a"], "needs --output"),
        (["--config.train.freeze=body"], "init_from"),
        (["--shard=0/2"], "does not take --shard"),
        (["--processes=2"], "--coordinator=HOST:PORT"),
        (["--coordinator=127.0.0.1:9", "--processes=2", "--process-id=2"], "below 2"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(argv, cause, capsys):
    assert main(argv) == 2
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert cause in line
    assert output.out == ""


@pytest.mark.parametrize("flag", ["--help", "--config.seed=x"])
def test_help_and_mistakes_do_not_import_jax(flag):
    command = [sys.executable, "-X", "importtime", "-m", "resflax.main", flag]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "resflax.config.loading" in imports
    assert "jax" not in imports


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_same_command_resumes(tmp_path, number):
    np.savez(tmp_path / "data.npz", **stripes())
    settings = [*TINY, f"data.source={tmp_path}/data.npz", "train.epochs=60"]
    command = [sys.executable, "-m", "resflax.main", f"--workdir={tmp_path}/run", *(f"--config.{s}" for s in settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "train loss" in line)
        process.send_signal(number)
        assert "Stopped and saved at step" in process.stderr.read()
    assert process.returncode == 75

    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming from step" in again.stderr
    assert "\r" not in again.stderr
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["steps"] == 360
    assert again.stdout.startswith(f"Test accuracy {summary['test_accuracy']:.2%} on 37 images")
