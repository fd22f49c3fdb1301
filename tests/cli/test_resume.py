"""`resflax resume`, and the ways in which a saved run gets its code back."""

import json
from pathlib import Path

import pytest

import resflax
from resflax.main import main
from resflax.runs.active import ActiveRun
from tests.helpers import DATA, complete, on_disk, tiny, tiny_flags, untimed

CONFIG = """
import pathlib
import resflax
from resflax.models.block import ResidualBlock

pathlib.Path(__file__).with_name("was_run").touch()


class Halved(ResidualBlock):
    def __call__(self, x, train):
        return super().__call__(x, train) * 0.5


def get_config():
    config = resflax.default_config()
    config.model.block = Halved
    return config
"""


def start(monkeypatch, *flags):
    """Train for one epoch of three, as a job does that is then killed."""
    log_epoch = ActiveRun.log_epoch

    def dying(run, *args):
        if run.history:
            raise KeyboardInterrupt
        log_epoch(run, *args)

    with monkeypatch.context() as patch:
        patch.setattr(ActiveRun, "log_epoch", dying)
        assert main([*flags, "--config.checkpoint.every_seconds=0"]) == 1


def test_it_goes_on_by_the_saved_settings_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("from resflax import default_config as get_config")
    start(monkeypatch, "--config=mine.py", "--workdir=run", *tiny_flags(Path()))
    Path("mine.py").write_text("This is no longer a config.")
    monkeypatch.chdir(tmp_path / "run")
    assert main(["resume", "--workdir=."]) == 0
    assert "Resuming from step 12" in capsys.readouterr().err
    assert untimed(on_disk(tmp_path / "run")) == untimed(complete(tiny(), tmp_path / "whole"))


def test_objects_come_back_only_when_the_user_says_so(tmp_path, monkeypatch, capsys):
    config, mark, run = tmp_path / "halved.py", tmp_path / "was_run", f"--workdir={tmp_path}/run"
    config.write_text(CONFIG)
    start(monkeypatch, f"--config={config}", run, *tiny_flags(tmp_path))
    assert json.loads((tmp_path / "run/config.json").read_text())["settings"]["model.block"] == "<Halved>"
    mark.unlink()
    assert main(["resume", run]) == 2
    assert "model.block=<Halved>" in capsys.readouterr().err
    assert not mark.exists()

    config.write_text(CONFIG.replace("* 0.5", "* 0.25"))
    assert main(["resume", run, "--trust-code"]) == 2
    assert "the code of model.block has changed" in capsys.readouterr().err
    config.write_text(CONFIG)
    assert main(["resume", run, "--trust-code"]) == 0
    summary, _ = on_disk(tmp_path / "run")
    capsys.readouterr()
    assert main(["evaluate", run, f"--config={config}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(summary["test_loss"], abs=1e-6)

    with pytest.raises(resflax.UserError, match=r"load\(block=\.\.\.\)"):
        resflax.load(tmp_path / "run")
    classifier = resflax.load(tmp_path / "run", block=resflax.get_config(config).model.block)
    assert classifier.evaluate(DATA["x_test"], DATA["y_test"])["accuracy"] == summary["test_accuracy"]
    config.write_text(CONFIG.replace("* 0.5", "* 0.25"))
    with pytest.raises(resflax.UserError, match="no longer the model"):
        resflax.load(tmp_path / "run", block=resflax.get_config(config).model.block)


def test_a_run_on_arrays_says_how_to_resume(tmp_path, capsys):
    complete(tiny(), tmp_path)
    assert main(["resume", f"--workdir={tmp_path}"]) == 2
    assert "arrays" in capsys.readouterr().err
