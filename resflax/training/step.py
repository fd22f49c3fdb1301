"""One step of training, as a pure function of the state and a batch."""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import optax

from resflax.data.batch import Batch, main_class
from resflax.errors import UserError
from resflax.ops.norm import warming_decay
from resflax.training import optimizers
from resflax.training.objective import Aux, bind_apply
from resflax.training.state import Accumulated, Hyper, StepKeys, TrainState, next_part
from resflax.training.task import Task

Metrics = dict[str, jax.Array]


def train_step(task: Task, state: TrainState, batch: Batch, hyper: Hyper) -> tuple[TrainState, Metrics]:
    """Train on one batch or, with gradient accumulation, on one part of a batch."""
    objective = functools.partial(objective_at, task, state, batch, hyper)
    (loss, aux), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    statistics = {name: aux.model_state[name] for name in state.variables if name != "params"}
    state = state._replace(variables=state.variables | statistics)
    rate = hyper.peak_rate * task.schedule(state.step, hyper.total_steps)
    if state.accumulated is None:
        extra = optimizers.extra_arguments(lambda params: objective(params)[0], state.params, loss, grads)
        state = apply_gradients(task, state, grads, rate, extra)
    else:
        state, grads = accumulate(task, state, state.accumulated, loss, grads, rate)
    return state, {
        "loss": loss,
        "accuracy": jnp.mean(aux.logits.argmax(axis=-1) == main_class(batch.labels)),
        **aux.metrics,
        "learning_rate": rate,
        "grad_norm": grad_norm(task, grads),
    }


def objective_at(task: Task, state: TrainState, batch: Batch, hyper: Hyper, params: Any) -> tuple[jax.Array, Aux]:
    """Evaluate the objective at `params`, with this step's batch, statistics and dropout masks."""
    apply = bind_apply(task.network, state.variables, frozen_statistics=bool(task.config.train.freeze))
    key = StepKeys.of(hyper.seed, state.step, next_part(state)).objective
    loss, aux = task.objective(apply, params, batch, key, state)
    if missing := state.variables.keys() - aux.model_state.keys() - {"params"}:
        raise UserError(f"The objective's model_state lacks {min(missing)}. Return the state that `apply` gave it.")
    return loss, aux


@jax.named_scope("optimizer")
def apply_gradients(
    task: Task, state: TrainState, grads: optax.Updates, rate: jax.Array, extra: dict[str, Any]
) -> TrainState:
    """Move the weights, and their moving average after them."""
    updates, optimizer = optimizers.update(task.optimizer(rate), grads, state.optimizer, state.params, **extra)
    variables, average = {**state.variables, "params": optax.apply_updates(state.params, updates)}, state.average
    if average:
        share = 1 - warming_decay(task.config.train.average, state.step)
        average = jax.tree.map(lambda old, new: (old + share * (new - old)).astype(old.dtype), average, variables)
    return state._replace(step=state.step + 1, variables=variables, optimizer=optimizer, average=average)


def accumulate(
    task: Task, state: TrainState, earlier: Accumulated, loss: jax.Array, grads: optax.Updates, rate: jax.Array
) -> tuple[TrainState, optax.Updates]:
    """Add one part's gradients to the earlier parts', apply the sum after the last part, and return the sum too."""

    def needs_whole_batch(_: optax.Params) -> NoReturn:
        raise UserError("This optimiser evaluates the whole batch again, so it needs train.accumulate=1.")

    parts = task.config.train.accumulate
    loss, grads = optax.tree.add_scale((earlier.loss, earlier.grads), 1 / parts, (loss, grads))
    extra = optimizers.extra_arguments(needs_whole_batch, state.params, loss, grads)
    stepped = apply_gradients(task, state._replace(accumulated=Accumulated.zero(grads)), grads, rate, extra)
    waiting = state._replace(accumulated=Accumulated(earlier.parts + 1, loss, grads))
    return optax.tree.where(earlier.parts + 1 == parts, stepped, waiting), grads


@jax.named_scope("grad_norm")
def grad_norm(task: Task, grads: optax.Updates) -> jax.Array:
    """Return the global norm. Frozen parameters are left out, so that the compiler can still skip their gradients."""
    trained = optimizers.trainable(grads, task.config.optimizer, task.only_trained_layer)
    return jnp.sqrt(sum(jnp.vdot(gradient, gradient) for gradient in trained))
