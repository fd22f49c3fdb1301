"""`evaluate`, `predict` and `resflax.load`, on a run that was trained from a folder."""

import csv
import io
import json
import os
import shutil
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resflax
from resflax.main import main
from resflax.runs.details import load_details
from resflax.runs.location import Location
from tests.helpers import CLASSES, DATA, PROGRAM, TINY, complete, interrupt, save_images, tiny

NAMES = (*CLASSES[:2], "=squares()")
# Undertrained, so that other weights or other views would give other answers.
WEAK = (
    "optimizer.learning_rate=0.005",
    "train.average=0.9",
    "data.validation_size=16",
    "test.mirror=True",
    "test.shift=1",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    base = tmp_path_factory.mktemp("using")
    for split in ("train", "test"):
        save_images(base / "photos" / split, DATA[f"x_{split}"], DATA[f"y_{split}"], NAMES)
    summary, _ = resflax.train(tiny(f"data.source={base}/photos", "precision=bfloat16", *WEAK), base / "first")
    assert 0.4 < summary["test_accuracy"] < 1
    folder = (base / "first").rename(base / "moved")
    return types.SimpleNamespace(folder=folder, photos=base / "photos", summary=summary, flag=f"--workdir={folder}")


@pytest.fixture
def command(capsys):
    def command(*argv, status=0):
        assert main([*map(str, argv)]) == status
        return capsys.readouterr()

    return command


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_predict_gives_the_accuracy_and_the_logits_of_training(run, command):
    output = command("predict", run.flag, run.photos / "test").out
    assert output.startswith("path,label,confidence\n")
    right = [Path(row["path"]).parent.name == row["label"].removeprefix("'") for row in rows(output)]
    assert (np.mean(right), len(right)) == (run.summary["test_accuracy"], 37)
    details = load_details(Location.of(run.folder))
    found = {p.path: p.confidence for p in resflax.load(run.folder).predict(run.photos / "test")}
    assert [found[str(run.photos / name)] for name in details["mistake_files"]] == [*details["mistake_confidence"]]


@pytest.mark.parametrize("data", [None, ".", "test"])
def test_evaluate_gives_the_scores_of_training(run, command, data):
    scores = json.loads(command("evaluate", run.flag, "--json", *[f"--data={run.photos}/{data}"] * bool(data)).out)
    for key in ("accuracy", "loss", "examples", "accuracy_without_tta", "balanced_accuracy"):
        assert scores[key] == pytest.approx(run.summary[f"test_{key}"], rel=1e-12)
    assert [(row["name"], row["images"]) for row in scores["classes"]] == [
        (NAMES[2], 12),
        (NAMES[0], 13),
        (NAMES[1], 12),
    ]


def test_evaluate_matches_classes_by_name_and_says_what_was_trained_on(run, command, tmp_path):
    shutil.copytree(run.photos / "train" / NAMES[1], tmp_path / "some" / NAMES[1])
    output = command("evaluate", run.flag, f"--data={tmp_path}/some")
    recall = np.mean([p.label == NAMES[1] for p in resflax.load(run.folder).predict(tmp_path / "some")])
    assert output.out.startswith(f"Accuracy {recall:.2%}")
    assert "saw 32 of them in training" in output.out
    shutil.copytree(run.photos / "test", tmp_path / "some", dirs_exist_ok=True)
    unseen = json.loads(command("evaluate", run.flag, f"--data={tmp_path}/some", "--json").out)["unseen"]
    assert unseen == {"examples": 37, "accuracy": run.summary["test_accuracy"]}
    np.savez(tmp_path / "a.npz", x_test=DATA["x_test"], y_test=np.array(NAMES)[DATA["y_test"]])
    assert (
        json.loads(command("evaluate", run.flag, f"--data={tmp_path}/a.npz", "--json").out)["accuracy"]
        == run.summary["test_accuracy"]
    )
    (tmp_path / "some" / NAMES[1]).rename(tmp_path / "some/Down")
    assert "class 'Down', but the run knows" in command("evaluate", run.flag, f"--data={tmp_path}/some", status=2).err


def test_fine_tuning_remembers_what_the_earlier_run_saw(run, command, tmp_path):
    for split, other in [("train", "test"), ("test", "train")]:
        shutil.copytree(run.photos / split, tmp_path / "swapped" / other)
    flags = [f"--config.{text}" for text in (*TINY, f"init_from={run.folder}", f"data.source={tmp_path}/swapped")]
    assert "has seen 96 of the test images" in command("--config=finetune", f"--workdir={tmp_path}/run", *flags).err
    assert "saw 96 of them" in command("evaluate", f"--workdir={tmp_path}/run").out


def test_bad_files_are_named_and_the_rest_are_classified(run, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = ["=1+1.png", 'a, "b"\r\n縦.png']
    for name in good:
        shutil.copy(next(run.photos.glob("test/=*/*.png")), name)
    Path("bad.png").write_text("no")
    Path("empty").mkdir()
    output = command("predict", run.flag, "bad.png", good[0], "missing.png", "empty", good[1], "--top-k=9", status=2)
    assert all(f"Cannot read {name}: " in output.err for name in ("bad.png", "missing.png", "empty"))
    found = rows(output.out)
    assert [row["path"] for row in found] == ["./=1+1.png"] * 3 + [good[1]] * 3
    assert {row["label"] for row in found} == {*NAMES[:2], "'=squares()"}
    chances = [float(row["confidence"]) for row in found[:3]]
    assert (chances, sum(chances)) == (sorted(chances, reverse=True), pytest.approx(1, abs=1e-5))
    line = json.loads(command("predict", run.flag, "--jsonl", "--top-k=3", good[0]).out)
    assert (line["path"], {entry["label"] for entry in line["top"]}) == (good[0], {*NAMES})
    assert line["confidence"] == line["top"][0]["confidence"] == pytest.approx(chances[0], abs=1e-5)


def test_predict_keeps_any_name_in_any_locale_and_imports_little(run, tmp_path):
    name = os.fsdecode(b"caf\xe9 \xe7\xb8\xa6.png")
    shutil.copy(next(run.photos.glob("test/*/*.png")), tmp_path / name)
    command = [PROGRAM[0], "-X", "importtime", *PROGRAM[1:], "predict", run.flag, tmp_path]
    result = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert os.fsencode(tmp_path / name) + b"," in result.stdout
    assert [
        name for name in (b"matplotlib", b"orbax.checkpoint", b"optax", b"tensorboard") if name in result.stderr
    ] == []


def test_every_form_of_an_image_gets_the_same_answer(run):
    classifier, path = resflax.load(run.folder), next(run.photos.glob("test/*/*.png"))
    grey = np.asarray(Image.open(path))
    colour, expected = np.stack([grey] * 3, -1), classifier.logits(path)
    alone = [str(path), Image.open(path), grey, grey[..., None], colour, colour / 255, colour.transpose(2, 0, 1)]
    for images in [*alone, [path], np.array([str(path)]), grey[None], colour[None]]:
        np.testing.assert_array_equal(classifier.logits(images), expected)
    assert (classifier.predict([]), classifier.probabilities([grey, colour[:5]]).shape) == ([], (2, 3))
    assert classifier.params["body"]["head"]["kernel"].shape == (8, 3)
    for images, message in [
        ("missing.png", "missing.png"),
        (3, "not int"),
        (np.zeros(9), "shape"),
        (colour - 300.0, "scale"),
    ]:
        with pytest.raises(resflax.UserError, match=message):
            classifier.predict(images)


def test_either_copy_of_the_weights_is_enough(run, tmp_path):
    expected = resflax.load(run.folder).logits(run.photos / "test")
    folders = [shutil.copytree(run.folder, tmp_path / name) for name in "ab"]
    shutil.rmtree(folders[0] / "checkpoints")
    damaged = (run.folder / "weights.safetensors").read_bytes()[:-4] + b"junk"
    (folders[1] / "weights.safetensors").write_bytes(damaged)
    for folder in folders:
        np.testing.assert_array_equal(resflax.load(folder).logits(run.photos / "test"), expected)
    (folders[0] / "weights.safetensors").write_bytes(damaged)
    with pytest.raises(resflax.UserError, match="missing or damaged"):
        resflax.load(folders[0])


def test_a_released_run_folder_loads():
    folder = next(Path(__file__).parents[1].glob("runs/study1/runs/*"))
    accuracy = np.mean(resflax.load(folder).logits(DATA["x_test"]).argmax(axis=1) == DATA["y_test"])
    assert accuracy == json.loads((folder / "summary.json").read_text())["test_accuracy"]


def test_what_cannot_be_scored_is_refused(command, tmp_path):
    interrupt(tiny(), tmp_path / "run", 1)
    assert "has not finished" in command("evaluate", f"--workdir={tmp_path}/run", status=2).err
    complete(tiny(), tmp_path / "run")
    assert "name them with --data" in command("evaluate", f"--workdir={tmp_path}/run", status=2).err


MODEL = """
import flax.linen as nn
class Mine(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(x.reshape(len(x), -1))
"""


def test_a_runs_own_code_needs_trust_and_must_still_be_its_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "used_later.py").write_text(MODEL)
    config = resflax.default_config()
    config.model.name, config.train.batch_size, config.train.epochs = "used_later:Mine", 16, 1
    resflax.train(config, tmp_path / "run", DATA)
    Image.fromarray(DATA["x_test"][0, ..., 0]).save(tmp_path / "a.png")

    def predict(source, *flags):
        (tmp_path / "used_later.py").write_text(source)
        command = [*PROGRAM, "predict", "--workdir=run", "a.png", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "--trust-code" in predict("raise SystemExit(9)").stderr
    assert predict(f"{MODEL}# A comment.", "--trust-code").stdout.startswith("path,label,confidence\na.png,0,")
    assert "no longer the model" in predict(MODEL.replace("return", "return 2 *"), "--trust-code").stderr
