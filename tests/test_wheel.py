"""The docs' examples, run outside the clone against an installed wheel."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image

from tests.models.pretrained.torch_layout import torch_resnet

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
    script = "import resflax.config.loading as c; print(c.SHIPPED, c.get_config('plainnet56').model.depth)"
    assert run(sys.executable, "-c", script).split() == [str(site / "resflax/configs"), "56"]
    assert (site / "resflax/data/sample.npz").exists()
    assert not (site / "benchmarks").exists()


def test_a_users_own_model_block_loss_and_optimiser(run, tmp_path):
    for name, source in zip(["mine.py", "gated.py"], blocks("extending.md", "python")[:2], strict=True):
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


def test_the_objective_in_the_manual(run):
    assert float(run(sys.executable, "-c", blocks("extending.md", "python")[2])) > 0


def test_from_a_folder_of_photos_to_onnx(run, tmp_path, monkeypatch):
    # A tiny network stands in for the download, in the hub's cache.
    model = tmp_path / "hub/models--timm--resnet18.a1_in1k"
    for folder in ("refs", "snapshots/abc"):
        (model / folder).mkdir(parents=True)
    (model / "refs/main").write_text("abc")
    (model / "snapshots/abc/config.json").write_text('{"architecture": "resnet18"}')
    safetensors.numpy.save_file(torch_resnet(False), model / "snapshots/abc/model.safetensors")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    random, exif = np.random.default_rng(0), Image.Exif()
    for index in range(50):
        folder, exif[0x0112] = tmp_path / "photos" / ("cat", "dog")[index % 2], 1 + index % 8
        folder.mkdir(parents=True, exist_ok=True)
        blobs = Image.fromarray(random.integers(256 >> index % 2, size=(4, 4, 3), dtype=np.uint8))
        blobs.resize((1500, 900) if index < 4 else (16 + index, 16)).save(folder / f"photo {index}.jpg", exif=exif)

    assert "Wrote photos.onnx" in run("bash", "-e", "-c", blocks("photos.md", "sh")[0])
    (script,) = blocks("photos.md", "python")
    assert "resflax" not in script
    ours = list(csv.reader((tmp_path / "cats.csv").read_text().splitlines()))
    theirs = list(
        csv.reader(run(sys.executable, "-c", script, "photos.onnx", *(row[0] for row in ours[1:])).splitlines())
    )
    assert [row[:2] for row in theirs] == [row[:2] for row in ours]
    confidences = [[float(row[2]) for row in rows[1:]] for rows in (ours, theirs)]
    assert len(set(confidences[0])) > 20
    assert confidences[1] == pytest.approx(confidences[0], abs=1e-5)
    # The script of 0.3.0 knew only the centre crop. It read this key, and so now fails on such a file.
    assert "jpeg_draft" not in {entry.key for entry in onnx.load(tmp_path / "photos.onnx").metadata_props}
    (tmp_path / "more_photos").symlink_to("photos/dog")
    assert "photo 49.jpg" in run(sys.executable, "-c", "import resflax\n" + blocks("using.md", "python")[0])
