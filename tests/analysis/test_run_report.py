import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import resflax
from resflax.analysis.wording import command_for
from resflax.cli.flags import parse_flags
from resflax.config.loading import checked, flatten, overridden, shipped_configs
from resflax.main import main
from resflax.models.block import ResidualBlock as ResidualBlock
from resflax.training.class_metrics import class_scores
from tests.helpers import DATA, configured, interrupt, tiny

HERE = "tests.analysis.test_run_report"
NAMES = ["<script>document.title='run'</script>", "$\\frac{$ & 猫", '"><img src=x onerror=alert(1)>']
# Labels moved along by one, so that there are mistakes to show.
SPOILT = DATA | {"class_names": NAMES, "y_test": np.concatenate([DATA["y_test"][1:6], DATA["y_test"][5:]])}


def clipped(logits, labels, ops):
    return ops.cross_entropy(logits, labels).clip(max=5)


class Rematerialised(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(nn.remat(nn.Conv)(2, (3, 3))(x).reshape(len(x), -1))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, resflax.train(tiny(), folder, SPOILT).summary


def test_the_page_stands_alone_and_names_stay_text(finished):
    folder, summary = finished
    page = (folder / "report.html").read_text()
    assert f"{summary['test_accuracy']:.2%}" in page
    assert "<script" not in page
    assert all(name in html.unescape(page) for name in NAMES)
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="(.*?)"', page))
    mistakes = {f"mistake-{i + 1:02}" for i in range(round(37 * (1 - summary["test_accuracy"])))}
    figures = {path.stem for path in (folder / "figures").iterdir()}
    maps = {f"{mistake}-map" for mistake in mistakes}
    assert figures == {"curves", "metrics", "confusion", "example", "filters", "feature-maps", *mistakes, *maps}
    assert len(mistakes) >= 5


def test_the_details_agree_with_the_summary(finished):
    folder, summary = finished
    details = np.load(folder / "details.npz")
    assert np.mean(details["labels"] == details["predicted"]) == summary["test_accuracy"]
    assert details["layer_parameters"].sum() == summary["parameters"]
    assert np.array_equal(details["mistake_images"], DATA["x_test"][details["mistakes"]])
    assert list(details["mistake_confidence"]) == sorted(details["mistake_confidence"], reverse=True)
    assert (details["filters"].shape, details["feature_maps"].shape) == ((3, 3, 1, 4), (8, 8, 4))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_every_picture_and_runs_no_name(finished, tmp_path):
    probe = """<script>onload = () => document.title = JSON.stringify({
        title: document.title,
        broken: [...document.images].filter(image => !image.naturalWidth).length,
        overflows: document.documentElement.scrollWidth > innerWidth,
        names: [...document.querySelectorAll("#classes td:nth-child(2)")].map(cell => cell.textContent)})</script>"""
    (tmp_path / "moved.html").write_text((finished[0] / "report.html").read_text() + probe)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync dump-dom window-size=500,800 user-data-dir={tmp_path}/profile proxy-server=127.0.0.1:9"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), (tmp_path / "moved.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert found == {"title": "run · resflax", "broken": 0, "overflows": False, "names": NAMES}


def test_the_command_rebuilds_the_same_page_from_a_moved_folder(finished, tmp_path):
    moved = shutil.copytree(finished[0], tmp_path / "moved", ignore=shutil.ignore_patterns("report.html", "figures"))
    assert main(["report", f"--workdir={moved}"]) == 0
    assert (moved / "report.html").read_text() == (finished[0] / "report.html").read_text()


def test_an_unfinished_run_is_shown_from_its_checkpoint_and_its_code_needs_trust(tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    config = tiny(f"data.source={tmp_path}/data.npz", f"loss.name={HERE}:clipped", f"model.block={HERE}:ResidualBlock")
    interrupt(config, tmp_path / "run", 9, data=None)

    def page(*flags):
        assert main(["report", f"--workdir={tmp_path}/run", *flags]) == 0
        return (tmp_path / "run/report.html").read_text()

    assert re.search("(?s)done 1 of 3 epochs.*pass --trust-code.*Loss and accuracy", page())
    assert re.search("(?s)checkpoint of step 8.*Confusion matrix", page("--trust-code"))
    np.savez(tmp_path / "data.npz", **SPOILT)
    assert "no longer the data" in page("--trust-code")


def test_a_folder_from_the_first_release_gets_a_report(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "runs/format1", tmp_path / "run")
    assert main(["report", f"--workdir={tmp_path}/run"]) == 0
    assert (tmp_path / "run/figures/curves.png").exists()


def test_a_layer_that_cannot_be_watched_is_left_out(tmp_path):
    resflax.train(configured(None, f"model.name={HERE}:Rematerialised", "train.batch_size=48"), tmp_path, DATA)
    assert {"confusion", "filters"} & {path.stem for path in (tmp_path / "figures").iterdir()} == {"confusion"}


def test_class_scores():
    cat, dog, fox = class_scores(np.array([0, 0, 0, 0, 1]), np.array([0, 1, 1, 2, 1]), ["cat", "dog", "fox"])
    assert cat == dict(name="cat", images=4, recall=0.25, precision=1, f1=0.4, mistaken_for="dog (2)")
    assert (dog["precision"], dog["mistaken_for"], fox["recall"], fox["precision"]) == (1 / 3, "", None, 0)


@pytest.mark.parametrize("name", shipped_configs())
def test_the_command_reproduces_the_settings_with_no_config_file(name):
    config = configured(name, "seed=3", "data.source=my pictures; $HOME.npz")
    config.name = "my_own_file"
    flags = parse_flags(shlex.split(command_for(json.loads(json.dumps(flatten(config)))))[1:])
    again = overridden(resflax.get_config(flags.config), flags.overrides)
    assert flatten(again) == flatten(checked(config)) | {"name": "quickstart"}
