import csv
import json
import math
import shutil
import subprocess

import numpy as np
import pytest

import resflax
from resflax.analysis.statistics import paired_by_image
from resflax.config.loading import changed
from resflax.main import main
from tests.helpers import DATA, tiny

NAMES = ["=1+2", r"[a] 50% & $x_1^2$ #{~} \input{secret} <b>|--`'é"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    variants = {NAMES[0]: {}, NAMES[1]: {"optimizer.learning_rate": 1e-4}}
    folder = tmp_path_factory.mktemp("study")
    return folder, resflax.run_study(resflax.Study(tiny(), variants, seeds=2), folder, DATA)


def test_a_study_writes_its_numbers_as_csv_and_its_figures_as_pdf(study):
    folder, results = study
    first, second = csv.DictReader((folder / "results.csv").read_text().splitlines())
    assert [first["variant"], second["variant"]] == [f"'{NAMES[0]}", NAMES[1]]
    scores = np.reshape([run["test_accuracy"] for run in results["runs"]], (2, 2)).mean(axis=0)
    assert [float(first["mean"]), float(second["mean"])] == pytest.approx(scores)
    assert (first["difference"], float(second["difference"])) == ("", pytest.approx(scores[1] - scores[0]))
    for name in ("curves", "differences", "gradients"):
        pdf = (folder / "figures" / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_the_latex_compiles_with_names_as_text(study, tmp_path):
    folder, results = study
    shutil.copy(folder / "results.tex", tmp_path)
    shutil.copy(folder / "figures/curves.pdf", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\pdfpagewidth=60cm"
        r"\begin{document}\input{results}\par\includegraphics{curves}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], cwd=tmp_path, check=True, timeout=120)
    text = subprocess.check_output(["pdftotext", "-layout", "-l", "1", "paper.pdf", "-"], cwd=tmp_path, text=True)
    for piece in ("=1+2", "[a] 50% &", r"\input{secret} <b>|--", f"{results['variants'][1]['mean']:.2%}"):
        assert piece in text


def test_mcnemars_test_counts_only_disagreements():
    right, baseline = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [80, 9, 1, 10], axis=0).T == 1
    found = paired_by_image(right, baseline)
    assert found["p_value"] == pytest.approx(2 * (math.comb(10, 0) + math.comb(10, 1)) / 2**10)
    assert (found["mean"], found["verdict"], paired_by_image(baseline, right)["verdict"]) == (0.08, "better", "worse")
    assert paired_by_image(right, right)["p_value"] == 1


def test_compare_names_the_settings_and_pairs_the_answers(study, tmp_path, capsys):
    runs = [str(study[0] / run["folder"]) for run in study[1]["runs"][:2]]
    assert main(["compare", *runs, f"--workdir={tmp_path}"]) == 0
    saved = json.loads((tmp_path / "comparison.json").read_text())
    assert saved["settings"] == {"optimizer.learning_rate": [tiny().optimizer.learning_rate, 1e-4]}
    first, second = (resflax.load(run).logits(DATA["x_test"]).argmax(axis=1) == DATA["y_test"] for run in runs)
    difference = saved["runs"][1]["difference"]
    assert (difference["gained"], difference["lost"]) == (np.sum(second & ~first), np.sum(first & ~second)) != (0, 0)
    assert "McNemar" in capsys.readouterr().out
    assert "optimizer.learning_rate" in (tmp_path / "report.html").read_text()


def test_compare_pairs_runs_only_on_the_same_test_images(study, tmp_path):
    baseline, config = study[0] / study[1]["runs"][0]["folder"], changed(tiny(), {"train.epochs": 1})
    fewer = resflax.train(config, tmp_path / "a/<b>", DATA | {key: DATA[key][:48] for key in ("x_train", "y_train")})
    other = resflax.train(config, tmp_path / "b/<b>", DATA | {"x_test": 255 - DATA["x_test"]})
    comparison = resflax.compare([baseline, fewer, other], tmp_path / "out")
    assert [run["difference"] is not None for run in comparison["runs"]] == [False, True, False]
    assert "b/<b> has no paired test" in str(comparison)
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    for runs, workdir, said in [
        ([fewer], None, "two run folders or more"),
        ([fewer, fewer], None, "given twice"),
        ([fewer, study[0]], None, "holds a study"),
        ([fewer, tmp_path / "missing"], None, "no run in"),
        ([fewer, other], baseline, "not a resflax comparison"),
    ]:
        with pytest.raises(resflax.UserError, match=said):
            resflax.compare(runs, workdir)
