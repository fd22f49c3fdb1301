"""Each example trains, and has the effect that its method promises."""

import json
import re
import sys
from pathlib import Path

import jax
import nbclient
import nbformat
import numpy as np
import optax
import pytest

import resflax
from examples import adversarial, auxiliary_loss, cutmix, distillation, own_loop, sam
from resflax.config.loading import changed
from resflax.main import main
from tests.helpers import DATA, complete, configured, on_disk, task_for, tiny, tiny_flags

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_an_example_is_short_listed_and_uses_documented_names(file):
    source, api = file.read_text(), (ROOT / "docs/python.md").read_text()
    assert len(source.splitlines()) < 60
    assert f"examples/{file.name}" in (ROOT / "docs/extending.md").read_text()
    assert set(re.findall(r"from (resflax\S*) import", source)) <= {"resflax.models.layers"}
    used = re.findall(r"\b(?:resflax|task|state|classifier|teacher|result|layers|ops)\.(\w+)", source)
    assert [name for name in used if name != "models" and not re.search(rf"`[^`]*\b{name}\b", api)] == []


def test_a_student_learns_from_its_teacher_what_its_own_labels_cannot_teach(tmp_path):
    complete(tiny(), tmp_path / "teacher")
    wrong = DATA | {"y_train": (DATA["y_train"] + 1) % 3}
    config = changed(tiny("seed=1"), {"train.objective": distillation.distillation_from(tmp_path / "teacher")})
    summary, history = complete(config, tmp_path / "student", wrong)
    assert summary["test_accuracy"] == history[-1]["train_agreement"] == 1

    complete(tiny("seed=2"), tmp_path / "another")
    config.train.objective = distillation.distillation_from(tmp_path / "another")
    with pytest.raises(resflax.UserError, match=r"the code of train\.objective has changed"):
        complete(config, tmp_path / "student", wrong)


def test_sam_steps_along_the_gradient_at_the_worst_point_nearby():
    config = changed(tiny("optimizer.momentum=0"), {"train.objective": sam.sam, "train.options": {"radius": 0.5}})
    task, plain = task_for(config), task_for(tiny("optimizer.momentum=0"))
    state, batch = resflax.init_state(plain), next(resflax.batches(plain, 0))

    def gradient(task, params):
        stepped, _ = resflax.train_step(task, state._replace(variables=state.variables | {"params": params}), batch)
        return optax.tree.scale(1 / 0.1, optax.tree.sub(params, stepped.params))

    uphill = gradient(plain, state.params)
    expected = gradient(plain, optax.tree.add_scale(state.params, 0.5 / optax.tree.norm(uphill), uphill))
    error, effect = (optax.tree.norm(optax.tree.sub(x, expected)) for x in (gradient(task, state.params), uphill))
    assert error < 1e-3 < 0.1 < effect


def test_adversarial_training_raises_accuracy_under_attack(tmp_path):
    small = "model.widths=8,8,16", "data.train_size=1000", "data.test_size=300", "train.epochs=6", "precision=float32"
    config, scores = configured("quickstart", *small), []
    for config.train.objective in (None, adversarial.adversarial):
        result = resflax.train(config, tmp_path / str(len(scores)))
        scores.append(adversarial.accuracy_under_attack(result.workdir, *resflax.build_task(config).data.test))
    assert scores[1] > scores[0] + 0.1


def test_the_auxiliary_loss_shrinks_the_residuals(tmp_path):
    sizes = []
    for weight in (0, 0.3):
        flags = tiny_flags(tmp_path, f"train.options.weight={weight}", "optimizer.learning_rate=0.05")
        assert main([f"--config={auxiliary_loss.__file__}", f"--workdir={tmp_path}/{weight}", *flags]) == 0
        sizes.append(on_disk(tmp_path / str(weight)).history[-1]["train_residual_size"])
    assert sizes[1] < 0.7 * sizes[0]


def test_cutmix_gives_each_class_the_share_of_the_pixels_that_it_has():
    flat = DATA | {
        "x_train": np.broadcast_to(100 * DATA["y_train"].astype(np.uint8)[:, None, None, None], (96, 8, 8, 1))
    }
    batches = [*resflax.batches(task_for(changed(tiny(), {"augment.name": cutmix.cutmix}), flat), 0)]
    images, labels = (np.concatenate([batch[part] for batch in batches]) for part in (0, 1))
    np.testing.assert_allclose(labels, (images == 100 * np.arange(3)).mean(axis=(1, 2)), atol=1e-6)
    assert (labels.max(axis=1) < 1).mean() > 0.3


def test_mlflow_gets_every_epoch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    from examples.mlflow_logging import train_and_log

    np.savez("data.npz", **DATA)
    train_and_log(tiny("data.source=data.npz"))
    (folder,), client, run = Path("runs").iterdir(), mlflow.MlflowClient(), mlflow.last_active_run().info.run_id
    logged = [(point.step, point.value) for point in client.get_metric_history(run, "train_loss")]
    assert logged == [(row["epoch"], row["train_loss"]) for row in on_disk(folder).history]
    assert [artifact.path for artifact in client.list_artifacts(run)] == ["report.html"]


def test_the_own_loop_ends_sparse_and_accurate(tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    own_loop.train_sparse(tiny(f"data.source={tmp_path}/data.npz", "train.epochs=5")).export(tmp_path / "a.safetensors")
    classifier = resflax.load(tmp_path / "a.safetensors")
    zeros = [np.mean(weights == 0) for weights in jax.tree.leaves(classifier.params) if weights.ndim == 4]
    assert zeros == pytest.approx([0.7] * 5, abs=0.02)
    assert classifier.evaluate(DATA["x_test"], DATA["y_test"])["accuracy"] > 0.9


def test_the_notebook_runs_and_shows_its_results(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / "examples/own_block.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    first, second, study = (output.data["text/html"] for output in outputs if output.output_type == "execute_result")
    assert all("<img" in shown for shown in (first, second, study))
    assert "95% interval" in study
    assert sum("<th>train loss</th>" in output.get("data", {}).get("text/html", "") for output in outputs) == 8

    (file,) = tmp_path.glob("runs/*/results.json")
    runs, alone = (
        json.loads(file.read_text())["runs"],
        [on_disk(path.parent) for path in tmp_path.glob("runs/*/summary.json")],
    )
    assert [(run["seed"], run["status"]) for run in runs] == [(seed, "finished") for seed in (0, 0, 1, 1, 2, 2)]
    assert len({result.summary["parameters"] for result in alone}) == 2
    assert {result.summary["test_accuracy"] for result in alone} == {run["test_accuracy"] for run in runs[:2]}
