"""The docs' examples, run outside the clone against an installed wheel."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A pure-Python wheel is installed by unpacking it."""
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


@pytest.fixture
def run(site, tmp_path):
    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_the_wheel_holds_the_configs_and_the_sample(run, site):
    script = "import resflax.config as c; print(c.SHIPPED, c.get_config('plainnet56').model.depth)"
    assert run(sys.executable, "-c", script).split() == [str(site / "resflax/configs"), "56"]
    assert (site / "resflax/data/sample.npz").exists()
    assert not (site / "benchmarks").exists()


def test_a_users_own_model_block_loss_and_optimiser(run, tmp_path):
    for name, source in zip(["mine.py", "gated.py"], blocks("extending.md", "python"), strict=True):
        (tmp_path / name).write_text(source)
    script = Path(sys.executable).with_name("resflax")
    commands = [shlex.split(line)[1:] for line in blocks("extending.md", "sh")[0].splitlines()]
    gradcheck, *_ = [run(script, *arguments, "--config.data.test_size=500") for arguments in commands]
    assert "No hand-derived rule was checked for `logistic` in body/stage1_block1" in gradcheck
    assert "`exp` in the loss" in gradcheck
    assert "Every op has a hand-derived rule" in run(script, "gradcheck", *commands[-1])
    summaries = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("runs/*/summary.json"))]
    assert len(summaries) == 2
    assert all(summary["test_accuracy"] > 0.6 for summary in summaries)
    assert summaries[1]["parameters"] == 785 * 64 + 65 * 10


@pytest.mark.parametrize(("page", "expected"), [("python.md", "accuracy"), ("gradients.md", "ok")])
def test_python_examples(run, page, expected):
    assert expected in run(sys.executable, "-c", "\n".join(blocks(page, "python")))
