"""One step of training, as a pure function of the state and a batch."""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import optax

from resflax.data.batch import Batch, main_class
from resflax.errors import UserError
from resflax.models.weights import by_name, shaped_like
from resflax.ops.arrays import Features
from resflax.ops.norm import warming_decay
from resflax.training import optimizers
from resflax.training.objective import Aux, bind_apply
from resflax.training.phases import epochs_by_group
from resflax.training.state import Accumulated, Hyper, StepKeys, TrainState, next_part
from resflax.training.task import Task

Metrics = dict[str, jax.Array]


def train_step(task: Task, state: TrainState, batch: Batch, hyper: Hyper) -> tuple[TrainState, Metrics]:
    """Train on one batch or, with gradient accumulation, on one part of a batch."""
    return step_with_logits(task, state, batch, hyper)[:2]


def step_with_logits(task: Task, state: TrainState, batch: Batch, hyper: Hyper) -> tuple[TrainState, Metrics, Features]:
    objective = functools.partial(objective_at, task, state, batch, hyper)
    (loss, aux), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    statistics = {name: aux.model_state[name] for name in state.variables if name != "params"}
    state = state._replace(variables=state.variables | statistics)
    rate = rate_at(task, state.step, hyper)
    if state.accumulated is None:
        extra = optimizers.extra_arguments(lambda params: objective(params)[0], state.params, loss, grads)
        state = apply_gradients(task, state, grads, hyper, extra)
    else:
        state, grads = accumulate(task, state, state.accumulated, loss, grads, hyper)
    metrics = {
        "loss": loss,
        "accuracy": jnp.mean(aux.logits.argmax(axis=-1) == main_class(batch.labels)),
        **aux.metrics,
        "learning_rate": rate,
        "grad_norm": grad_norm(task, grads),
    }
    return state, metrics, aux.logits


def rate_at(task: Task, step: jax.Array, hyper: Hyper, epochs: int | None = None) -> jax.Array:
    """Return the learning rate. A group that trains for fewer `epochs` goes through the whole schedule in those."""
    if epochs is None:
        return hyper.peak_rate * task.schedule(step, hyper.total_steps)
    hurried = (step * (task.config.train.epochs / epochs)).astype(step.dtype)
    return jnp.where(step < epochs * task.steps_per_epoch, rate_at(task, hurried, hyper), 0)


def objective_at(task: Task, state: TrainState, batch: Batch, hyper: Hyper, params: Any) -> tuple[jax.Array, Aux]:
    """Evaluate the objective at `params`, with this step's batch, statistics and dropout masks."""
    apply = bind_apply(task.network, state.variables, frozen_statistics=bool(task.config.train.freeze))
    key = StepKeys.of(hyper.seed, state.step, next_part(state)).objective
    if task.phase.ended:  # The backward pass then stops at the first layer that still trains.
        arrays = by_name(params)
        params = shaped_like(
            params, arrays | {name: jax.lax.stop_gradient(arrays[name]) for name in task.frozen(arrays)}
        )
    loss, aux = task.objective(apply, params, batch, key, state)
    if missing := state.variables.keys() - aux.model_state.keys() - {"params"}:
        raise UserError(f"The objective's model_state lacks {min(missing)}. Return the state that `apply` gave it.")
    return loss, aux


@jax.named_scope("optimizer")
def apply_gradients(
    task: Task, state: TrainState, grads: optax.Updates, hyper: Hyper, extra: dict[str, Any]
) -> TrainState:
    """Move the weights, and their moving average after them."""
    early = {
        pattern: rate_at(task, state.step, hyper, epochs) for pattern, epochs in epochs_by_group(task.config).items()
    }
    update_rule = task.optimizer(rate_at(task, state.step, hyper), early)
    updates, optimizer = optimizers.update(update_rule, grads, state.optimizer, state.params, **extra)
    variables, average = {**state.variables, "params": optax.apply_updates(state.params, updates)}, state.average
    if average:
        share = 1 - warming_decay(task.config.train.average, state.step)
        average = jax.tree.map(lambda old, new: (old + share * (new - old)).astype(old.dtype), average, variables)
    return state._replace(step=state.step + 1, variables=variables, optimizer=optimizer, average=average)


def accumulate(
    task: Task, state: TrainState, earlier: Accumulated, loss: jax.Array, grads: optax.Updates, hyper: Hyper
) -> tuple[TrainState, optax.Updates]:
    """Add one part's gradients to the earlier parts', apply the sum after the last part, and return the sum too."""

    def needs_whole_batch(_: optax.Params) -> NoReturn:
        raise UserError("This optimiser evaluates the whole batch again, so it needs train.accumulate=1.")

    parts = task.config.train.accumulate
    loss, grads = optax.tree.add_scale((earlier.loss, earlier.grads), 1 / parts, (loss, grads))
    extra = optimizers.extra_arguments(needs_whole_batch, state.params, loss, grads)
    stepped = apply_gradients(task, state._replace(accumulated=Accumulated.zero(grads)), grads, hyper, extra)
    waiting = state._replace(accumulated=Accumulated(earlier.parts + 1, loss, grads))
    return optax.tree.where(earlier.parts + 1 == parts, stepped, waiting), grads


@jax.named_scope("grad_norm")
def grad_norm(task: Task, grads: optax.Updates) -> jax.Array:
    """Return the global norm. Frozen parameters are left out, so that the compiler can still skip their gradients."""
    arrays = by_name(grads)
    frozen = task.frozen(arrays)
    trained = [gradient for name, gradient in arrays.items() if name not in frozen]
    return jnp.sqrt(sum(jnp.vdot(gradient, gradient) for gradient in trained))
