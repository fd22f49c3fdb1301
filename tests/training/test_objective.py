"""The user's own objective, in real runs. Where it can, each test writes the same training in two ways."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import resflax
from resflax.config.loading import changed
from resflax.training.compiled import program_text, trace_steps
from tests.helpers import DATA, RANDOM, assert_close, complete, logged, task_for, tiny


def with_objective(objective, *overrides, **settings):
    return changed(tiny("train.epochs=2", *overrides), {"train.objective": objective, **settings})


def weights_of(config, folder):
    complete(config, folder)
    return resflax.load(folder).variables


def by_optax(apply, params, batch, key):
    logits, state = apply(params, batch.images, key)
    targets = batch.labels if batch.labels.ndim == 2 else jax.nn.one_hot(batch.labels, 3)
    return optax.softmax_cross_entropy(logits, targets).mean(), resflax.Aux(logits, state, {})


@pytest.mark.parametrize("overrides", [RANDOM, ("augment.mixup=1.0", "train.accumulate=2")])
def test_cross_entropy_written_out_trains_as_the_default_does(tmp_path, overrides):
    own, default = (with_objective(objective, *overrides) for objective in (by_optax, None))
    assert_close(weights_of(own, tmp_path / "own"), weights_of(default, tmp_path / "default"), 1e-4)


def test_a_penalty_on_the_weights_is_weight_decay(tmp_path):
    def penalised(apply, params, batch, key, loss, strength):
        logits, state = apply(params, batch.images, key)
        penalty = strength / 2 * optax.tree.norm(params, squared=True)
        return loss(logits, batch.labels) + penalty, resflax.Aux(logits, state)

    own = with_objective(penalised, **{"train.options": {"strength": 0.05}})
    decayed = with_objective(None, "optimizer.weight_decay=0.05")
    assert_close(weights_of(own, tmp_path / "own"), weights_of(decayed, tmp_path / "decayed"), 1e-4)


def test_it_can_differentiate_through_the_model(tmp_path):
    def smooth(apply, params, batch, key, loss):
        logits, state = apply(params, batch.images, key)
        slopes = jax.grad(lambda x: apply(params, x, key)[0][:, 0].sum())(batch.images)
        return loss(logits, batch.labels) + 100 * jnp.sum(slopes**2), resflax.Aux(logits, state)

    ours, jaxs = (
        weights_of(with_objective(smooth, f"gradients={mode}", "train.epochs=1"), tmp_path / mode)
        for mode in ("auto", "autodiff")
    )
    assert_close(ours, jaxs, 1e-3)
    with pytest.raises(AssertionError):
        assert_close(ours, weights_of(with_objective(None, "train.epochs=1"), tmp_path / "plain"), 1e-2)


def test_metrics_reach_every_output(tmp_path, capsys):
    def measuring(apply, params, batch, key, step, total_steps):
        loss, aux = by_optax(apply, params, batch, key)
        is_own = jnp.all(jnp.asarray(DATA["x_train"])[batch.indices] == batch.images)
        metrics = {"index": batch.indices, "own <b>image": is_own, "left": total_steps - step, "never": jnp.nan}
        return loss, aux._replace(metrics=metrics)

    history = complete(with_objective(measuring), tmp_path).history
    found = [[row[f"train_{name}"] for name in ("index", "own <b>image", "left", "never")] for row in history]
    assert found == [[47.5, 1, 9.5, None], [47.5, 1, 3.5, None]]
    assert [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()] == history
    assert logged(tmp_path, "train/left") == [(6, 9.5), (12, 3.5)]
    assert "train left" in capsys.readouterr().err
    page = (tmp_path / "report.html").read_text()
    assert "own &lt;b&gt;image" in page
    assert "<b>image" not in page
    assert (tmp_path / "figures/metrics.png").exists()


def test_the_logged_gradient_norm_is_the_length_of_a_plain_step(tmp_path):
    config = tiny("train.batch_size=96", "train.epochs=1", "optimizer.momentum=0", "checkpoint.keep=all")
    for parts in (1, 2):
        (row,) = complete(changed(config, {"train.accumulate": parts}), tmp_path / str(parts)).history
        start, end = (resflax.load(tmp_path / str(parts), epoch=epoch).params for epoch in (0, 1))
        assert row["grad_norm"] == pytest.approx(float(optax.tree.norm(optax.tree.sub(end, start))) / 0.1, rel=1e-4)


class WithFeatures(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        features = nn.Dense(5)(x.reshape(len(x), -1))
        self.sow("losses", "size", jnp.mean(features**2))
        return nn.Dense(self.num_classes)(features), features


def test_it_receives_what_the_model_returns_and_sows(tmp_path):
    def objective(apply, params, batch, key, loss):
        (logits, features), state = apply(params, batch.images, key)
        (sown,) = state["losses"]["body"]["size"]
        metrics = {"sown": sown, "returned": features**2}
        return loss(logits, batch.labels) + sown, resflax.Aux(logits, state, metrics)

    model = {"model.name": WithFeatures, "model.widths": (16, 32, 64), "model.depth": 20}
    first, last = complete(with_objective(objective, **model), tmp_path / "own").history
    assert first["train_sown"] == pytest.approx(first["train_returned"])
    assert last["train_sown"] < first["train_sown"]
    assert resflax.load(tmp_path / "own", model=WithFeatures).logits(DATA["x_test"]).shape == (37, 3)


def test_the_default_objective_takes_the_logits_and_says_what_it_leaves_out(tmp_path, capsys):
    assert complete(with_objective(None, **{"model.name": WithFeatures}), tmp_path).summary["test_accuracy"] == 1
    assert "sows `losses`" in capsys.readouterr().err


def test_its_arrays_are_data_and_not_part_of_the_program():
    def holding(table):
        def objective(apply, params, batch, key):
            loss, aux = by_optax(apply, params, batch, key)
            return loss * jnp.asarray(table)[batch.indices].mean(), aux

        return task_for(with_objective(objective))

    tasks = [holding(np.full((96, 50), value, np.float32) + np.eye(96, 50, dtype=np.float32)) for value in (1, 3)]
    entries = [program_text(task).partition("\nENTRY")[2].partition("\n")[0] for task in tasks]
    assert all("f32[96,50]" in entry for entry in entries)
    losses = [resflax.train_step(t, resflax.init_state(t), next(resflax.batches(t, 0)))[1]["loss"] for t in tasks]
    assert losses[1] / losses[0] == pytest.approx(3, rel=0.02)


def test_indices_point_into_the_users_array_whatever_is_held_out(tmp_path):
    def checking(apply, params, batch, key):
        loss, aux = by_optax(apply, params, batch, key)
        return loss, aux._replace(metrics={"own": jnp.asarray(DATA["x_train"])[batch.indices] == batch.images})

    assert complete(with_objective(checking, "data.validation_size=16"), tmp_path).history[0]["train_own"] == 1


def test_it_can_see_the_moving_average():
    def watching(apply, params, batch, key, average):
        loss, aux = by_optax(apply, params, batch, key)
        return loss, aux._replace(metrics={"gap": optax.tree.norm(optax.tree.sub(params, average))})

    task = task_for(with_objective(watching, "train.average=0.9"))
    state = resflax.init_state(task)
    for batch in resflax.batches(task, 0):
        gap = optax.tree.norm(optax.tree.sub(state.params, state.eval_variables["params"]))
        state, metrics = resflax.train_step(task, state, batch)
    assert float(metrics["gap"]) == pytest.approx(float(gap), rel=1e-4)
    assert gap > 0


def test_a_draw_from_numpy_is_pointed_out(capsys):
    def drawing(apply, params, batch, key):
        return by_optax(apply, params, batch._replace(images=batch.images * np.random.rand()), key)  # noqa: NPY002

    trace_steps(task_for(with_objective(drawing)))
    assert "every step repeats one draw" in capsys.readouterr().err


def a_slip(apply, params, batch, key):
    logits, state = apply(params, batch.images, key)
    return jnp.mean(logits * jnp.ones((7, 7))), resflax.Aux(logits, state)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (a_slip, r"(?s)test_objective.py\", line \d+, in a_slip.*jnp.ones\(\(7, 7\)\)"),
        (lambda apply, params, batch, key: by_optax(apply, params, batch, key)[0], "must return `loss, resflax.Aux"),
        (lambda apply, params, batch, key: batch.image, "no attribute 'image'"),
        (
            lambda apply, params, batch, key, loss: loss(apply(params, batch.images, key), batch.labels),
            "returns a pair",
        ),
        (lambda apply, params, batch: None, "Cannot call lambda"),
        (lambda *a: (jnp.ones(16), by_optax(*a)[1]), "Take its mean"),
        (lambda *a: (1.0, by_optax(*a)[1]._replace(model_state={})), "lacks batch_stats"),
        (lambda *a: (1.0, by_optax(*a)[1]._replace(metrics={"loss": 1})), "metric named 'loss'"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_folder(tmp_path, objective, message):
    with pytest.raises(resflax.UserError, match=message):
        resflax.train(with_objective(objective), tmp_path / "run", DATA)
    assert not (tmp_path / "run").exists()
