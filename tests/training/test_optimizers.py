import jax.numpy as jnp
import numpy as np
import optax
import pytest

from resflax import UserError
from resflax.training.muon import newton_schulz
from resflax.training.optimizers import build_optimizer
from resflax.training.schedules import build_schedule
from tests.helpers import assert_close, configured, normal


def factors(total, *overrides):
    schedule = configured(None, *(f"schedule.{text}" for text in overrides)).schedule
    return np.array([build_schedule(schedule, total)(jnp.int32(step), jnp.int32(total)) for step in range(total)])


@pytest.mark.parametrize("total", [20, 60])
def test_schedules_equal_optax_at_any_length(total):
    expected = {
        "constant": lambda step: 1.0,
        "step": optax.piecewise_constant_schedule(1.0, {total // 2: 0.1, 3 * total // 4: 0.1}),
        "linear": optax.linear_schedule(1.0, 0.0, total),
        "cosine": optax.cosine_decay_schedule(1.0, total),
        "one_cycle": optax.cosine_onecycle_schedule(total, 1.0, pct_start=0.25, final_div_factor=1e9),
    }
    for name, schedule in expected.items():
        np.testing.assert_allclose(factors(total, f"name={name}"), [schedule(i) for i in range(total)], atol=1e-6)


def test_warmup_rises_to_the_peak_and_wastes_no_step():
    assert factors(8, "warmup=0.5").tolist() == [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]
    cosine = factors(20, "name=cosine", "warmup=0.2")
    np.testing.assert_allclose(cosine[4:], factors(16, "name=cosine"), atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "moves"),
    [
        (["momentum=0"], [-0.2, -0.2]),
        (["momentum=0.5"], [-0.2, -0.3]),
        (["momentum=0", "weight_decay=0.5"], [-0.35, -0.35]),
        (["momentum=0.5", "options.nesterov=True"], [-0.3, -0.35]),
        (["name=adam", "weight_decay=0.5"], [-0.1, -0.1]),
        (["name=adamw"], [-0.1, -0.1]),
        (["name=adamw", "weight_decay=0.5"], [-0.25, -0.25]),
        (["name=optax.lion", "weight_decay=0.5"], [-0.25, -0.25]),
    ],
)
def test_two_updates_by_hand(overrides, moves):
    """The weight is 3, its gradient 2 and the rate 0.1."""
    optimizer = build_optimizer(configured(None, *(f"optimizer.{text}" for text in overrides)).optimizer)(0.1)
    state = optimizer.init(jnp.array(3.0))
    for move in moves:
        update, state = optimizer.update(jnp.array(2.0), state, jnp.array(3.0))
        assert float(update) == pytest.approx(move, rel=1e-4)


def test_an_unknown_option_is_named():
    with pytest.raises(UserError, match=r"Cannot call sgd.*nestorov"):
        build_optimizer(configured(None, "optimizer.options.nestorov=True").optimizer)


def first_update(params, gradients, *overrides):
    optimizer = build_optimizer(configured(None, *(f"optimizer.{text}" for text in overrides)).optimizer)(0.1)
    return optimizer.update(gradients, optimizer.init(params), params)[0]


def test_each_parameter_follows_the_longest_pattern_that_matches_it():
    params = {
        "a": {"bias": jnp.array(3.0), "kernel": jnp.array(3.0)},
        "b": {"bias": jnp.array(3.0), "scale": jnp.array(3.0)},
    }
    groups = {"b.bias": {"rate_scale": 0}, "*bias": {"rate_scale": 10, "weight_decay": 0}, "*.scale": {"name": "adam"}}
    found = first_update(params, params, f"groups={groups}", "weight_decay=1", "momentum=0", "options.nesterov=False")
    assert_close(found, {"a": {"bias": -3.0, "kernel": -0.6}, "b": {"bias": 0.0, "scale": -0.1}}, 1e-5)


@pytest.mark.parametrize(
    ("group", "message"), [({"rate": 2}, "sets rate. Choose"), ({"momentum": 2}, "momentum of a is 2")]
)
def test_a_mistake_in_a_group_is_named(group, message):
    with pytest.raises(UserError, match=message):
        configured(None, f"optimizer.groups={ {'a': group} }")


def test_muon_rescales_filters_and_steps_along_the_orthogonalised_gradient():
    params = {"filters": jnp.asarray(5 * normal(3, 3, 4, 6), jnp.float32), "head": jnp.ones((6, 2))}
    gradient = normal(36, 6, seed=1) * np.array([1, 1, 1, 0.3, 0.1, 0.05])
    gradients = {"filters": jnp.asarray(gradient.reshape(3, 3, 4, 6), jnp.float32), "head": jnp.ones((6, 2))}
    update = first_update(params, gradients, "name=muon", "momentum=0.5")

    u, singular, vt = np.linalg.svd(gradient / np.linalg.norm(gradient), full_matrices=False)
    for _ in range(3):
        singular = 3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5
    assert 0.6 < singular.min() < singular.max() < 1.25
    unit = params["filters"] * 6**0.5 / np.linalg.norm(params["filters"])
    assert_close(params["filters"] + update["filters"], unit - 0.1 * (u * singular @ vt).reshape(3, 3, 4, 6), 1e-4)
    assert_close(update["head"], np.full((6, 2), -0.15), 1e-6)


@pytest.mark.parametrize(("shape", "steps"), [((3, 3, 16, 8), 3), ((1, 1, 4, 32), 3), ((3, 3, 8, 16), 5)])
def test_muons_iterations_equal_optaxs_even_at_low_rank(shape, steps):
    random, rows = np.random.default_rng(0), np.prod(shape[:3])
    x = np.float32(
        random.normal(size=(rows, 2)) @ random.normal(size=(2, shape[3])) + random.normal(0, 0.01, (rows, shape[3]))
    )
    theirs = optax.contrib.scale_by_muon(ns_steps=steps)
    expected, _ = theirs.update(x, theirs.init(x))
    np.testing.assert_allclose(newton_schulz(x / np.linalg.norm(x), steps), expected, atol=2e-4)
