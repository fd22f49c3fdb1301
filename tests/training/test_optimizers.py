import jax.numpy as jnp
import numpy as np
import optax
import pytest

from resflax import UserError
from resflax.training.optimizers import build_optimizer
from resflax.training.schedules import rate_factor
from tests.helpers import configured


def factors(total, *overrides):
    schedule = configured(None, *(f"schedule.{text}" for text in overrides)).schedule
    return np.array([rate_factor(schedule, jnp.int32(step), jnp.int32(total)) for step in range(total)])


@pytest.mark.parametrize("total", [20, 60])
def test_schedules_equal_optax_at_any_length(total):
    expected = {
        "constant": lambda step: 1.0,
        "step": optax.piecewise_constant_schedule(1.0, {total // 2: 0.1, 3 * total // 4: 0.1}),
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
