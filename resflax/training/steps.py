"""One step of training and one of evaluation, as pure functions of state and data."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from resflax.models.network import Network
from resflax.ops.arrays import Features, Images, PerExample
from resflax.ops.loss import cross_entropy
from resflax.training.losses import Loss
from resflax.training.optimizers import OptimizerAt
from resflax.training.state import Tally, TrainState, Variables


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What is compiled into a step."""

    network: Network
    loss: Loss
    optimizer: OptimizerAt
    rate_factor: Callable[[jax.Array, jax.Array], jax.Array]
    augment: Callable[[jax.Array, Images], Images]


class Epoch(NamedTuple):
    """What a step reads as data, all of it on the device. Changing a value here compiles nothing."""

    images: Images
    labels: PerExample
    batches: jax.Array
    """One row of example indices for each step."""
    key: jax.Array
    peak_rate: jax.Array
    total_steps: jax.Array


def shuffled_batches(key: jax.Array, epoch: int, examples: int, batch_size: int) -> jax.Array:
    """An epoch's batches. The examples left over differ from one epoch to the next."""
    order = jax.random.permutation(jax.random.fold_in(key, epoch), examples)
    return order[: examples - examples % batch_size].reshape(-1, batch_size)


def training_loss(
    network: Network, loss: Loss, variables: Variables, images: Images, labels: PerExample, key: jax.Array
) -> tuple[jax.Array, tuple[Features, Variables]]:
    """The mean loss of a batch, with the logits and the updated running statistics."""
    statistics = [name for name in variables if name != "params"]
    logits, updated = network.apply(variables, images, train=True, rngs={"dropout": key}, mutable=statistics)
    return loss(logits, labels), (logits, dict(updated))


def train_step(recipe: Recipe, state: TrainState, epoch: Epoch) -> TrainState:
    augment_key, dropout_key = jax.random.split(jax.random.fold_in(epoch.key, state.step))
    batch = epoch.batches[state.step % len(epoch.batches)]
    with jax.named_scope("batch"):
        images, labels = recipe.augment(augment_key, epoch.images[batch]), epoch.labels[batch]

    def objective(params: optax.Params) -> tuple[jax.Array, tuple[Features, Variables]]:
        variables = {**state.variables, "params": params}
        return training_loss(recipe.network, recipe.loss, variables, images, labels, dropout_key)

    params = state.variables["params"]
    (loss, (logits, statistics)), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    with jax.named_scope("optimizer"):
        rate = epoch.peak_rate * recipe.rate_factor(state.step, epoch.total_steps)
        updates, optimizer = recipe.optimizer(rate).update(gradients, state.optimizer, params)
        variables = {**statistics, "params": optax.apply_updates(params, updates)}
    correct = jnp.sum(logits.argmax(axis=-1) == labels, dtype=jnp.int32)
    tally = Tally(state.tally.loss + loss * len(labels), state.tally.correct + correct)
    return TrainState(state.step + 1, variables, optimizer, tally)


def train_steps(recipe: Recipe, state: TrainState, epoch: Epoch, count: jax.Array) -> TrainState:
    """`count` steps with no return to the host. The count is data, so every call shares one compiled loop."""
    return lax.fori_loop(0, count, lambda _, state: train_step(recipe, state, epoch), state)


def eval_step(
    network: Network, batch_size: int, variables: Variables, images: Images, labels: PerExample, start: jax.Array
) -> Tally:
    """Score `batch_size` examples from `start` on. Places past the end repeat the last example and count as nothing."""
    batch = start + jnp.arange(batch_size)
    real = batch < len(labels)
    images, labels = images.at[batch].get(mode="clip"), labels.at[batch].get(mode="clip")
    logits = jnp.asarray(network.apply(variables, images, train=False))
    return Tally(jnp.sum(cross_entropy(logits, labels), where=real), jnp.sum(real & (logits.argmax(axis=-1) == labels)))
