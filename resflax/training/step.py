"""One step of training, as a pure function of state and data."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from resflax.data.augment import mixup, shrink
from resflax.models.network import Network, Variables
from resflax.models.pretrained.transfer import load_pretrained
from resflax.models.weights import by_name
from resflax.ops.arrays import Features, Images, PerExample
from resflax.ops.norm import warming_decay
from resflax.runs.weights import Arrays
from resflax.runtime.devices import Devices
from resflax.training.losses import Loss
from resflax.training.optimizers import OptimizerAt
from resflax.training.state import Pending, Tally, TrainState


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What is compiled into a step."""

    network: Network
    exact_network: Network
    """The same network as it is finally scored."""
    loss: Loss
    optimizer: OptimizerAt
    rate_factor: Callable[[jax.Array, jax.Array], jax.Array]
    augment: Callable[[jax.Array, Images, PerExample, jax.Array], Images]
    devices: Devices
    mixup: float = 0.0
    accumulate: int = 1
    average: float = 0.0
    scale: float = 1.0
    streams: bool = False
    head: str = ""
    """The layer that starts afresh when the others start from trained weights."""
    frozen_statistics: bool = False
    """The network then trains as it is scored: on its running statistics, and with no dropout."""


class Epoch(NamedTuple):
    """What a step reads as data, all of it on the device. Changing a value here compiles nothing."""

    images: Images
    """The training set or, if that streams, the images of a stretch of batches in the order of their use."""
    labels: PerExample
    batches: jax.Array
    """One row of example indices for each step."""
    seed: jax.Array
    peak_rate: jax.Array
    total_steps: jax.Array


class Keys(NamedTuple):
    """A run's three sources of randomness."""

    init: jax.Array
    order: jax.Array
    steps: jax.Array

    @classmethod
    def of(cls, seed: jax.Array) -> "Keys":
        return cls(*jax.random.split(jax.random.key(seed), 3))


def initial_state(recipe: Recipe, seed: jax.Array, images: Images, trained: Arrays | None = None) -> TrainState:
    variables = dict(recipe.network.init(Keys.of(seed).init, images, train=False))
    if trained:
        variables = load_pretrained(variables, trained, recipe.head)
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        variables=variables,
        optimizer=recipe.optimizer(1.0).init(variables["params"]),
        tally=Tally.zero(),
        average=variables if recipe.average else None,
        pending=Pending.zero(variables["params"]) if recipe.accumulate > 1 else None,
    )


def shuffled_batches(seed: jax.Array, epoch: int, examples: int, batch_size: int) -> jax.Array:
    """An epoch's batches. The examples left over differ from one epoch to the next."""
    order = jax.random.permutation(jax.random.fold_in(Keys.of(seed).order, epoch), examples)
    return order[: examples - examples % batch_size].reshape(-1, batch_size)


def forward(
    network: Network, variables: Variables, images: Images, key: jax.Array, train: bool = True
) -> tuple[Features, Variables]:
    """The logits, and the updated running statistics."""
    statistics = [name for name in variables if name != "params"]
    logits, updated = network.apply(variables, images, train=train, rngs={"dropout": key}, mutable=statistics)
    return logits, dict(updated)


def places_at(step: jax.Array, epoch: Epoch) -> PerExample:
    """A step's batch, as places in the epoch's order."""
    steps, size = epoch.batches.shape
    return step % steps * size + jnp.arange(size)


def train_step(recipe: Recipe, state: TrainState, epoch: Epoch) -> TrainState:
    """Train on the next batch or, with gradient accumulation, on the next part of it."""
    key = jax.random.fold_in(Keys.of(epoch.seed).steps, state.step)
    batch = places_at(state.step, epoch)
    if state.pending is None:
        return descend(recipe, *backpropagate(recipe, state, epoch, key, batch), epoch)

    part, earlier = state.pending
    batch = batch.reshape(recipe.accumulate, -1)[part]
    state, gradients = backpropagate(recipe, state, epoch, jax.random.fold_in(key, part), batch)
    gradients = optax.tree.add_scale(earlier, 1 / recipe.accumulate, gradients)
    stepped = descend(recipe, state._replace(pending=Pending.zero(gradients)), gradients, epoch)
    return optax.tree.where(
        part + 1 == recipe.accumulate, stepped, state._replace(pending=Pending(part + 1, gradients))
    )


def backpropagate(
    recipe: Recipe, state: TrainState, epoch: Epoch, key: jax.Array, batch: PerExample
) -> tuple[TrainState, optax.Updates]:
    """The state with its running statistics and tally brought up to date, and the gradients for `batch`."""
    augment_key, dropout_key, partner_key, share_key = jax.random.split(key, 4)

    def examples(key: jax.Array, places: PerExample) -> tuple[Images, PerExample]:
        places = recipe.devices.shard_batch(places)
        indices = epoch.batches.ravel()[places]
        images = epoch.images[places % len(epoch.images) if recipe.streams else indices]
        images = recipe.augment(key, images, indices, state.step // len(epoch.batches))
        return recipe.devices.shard_batch(shrink(images, recipe.scale)), epoch.labels[indices]

    with jax.named_scope("batch"):
        images, labels = examples(augment_key, batch)
        if recipe.mixup:
            partners, partner_labels = examples(partner_key, jnp.roll(batch, 1))
            images, share = mixup(share_key, images, partners, recipe.mixup)

    def objective(params: optax.Params) -> tuple[jax.Array, tuple[Features, Variables]]:
        variables = {**state.variables, "params": params}
        logits, statistics = forward(recipe.network, variables, images, dropout_key, not recipe.frozen_statistics)
        loss = recipe.loss(logits, labels)
        if recipe.mixup:
            loss = share * loss + (1 - share) * recipe.loss(logits, partner_labels)
        return loss, (logits, statistics)

    (loss, (logits, statistics)), gradients = jax.value_and_grad(objective, has_aux=True)(state.variables["params"])
    correct = jnp.sum(logits.argmax(axis=-1) == labels, dtype=jnp.int32)
    tally = Tally(state.tally.loss + loss * len(labels), state.tally.correct + correct)
    return state._replace(variables=state.variables | statistics, tally=tally), gradients


def gradient_sizes(recipe: Recipe, variables: Variables, epoch: Epoch) -> dict[str, jax.Array]:
    """The length of each parameter's gradient, by name, on the first batch of `epoch`."""
    state = TrainState(jnp.zeros((), jnp.int32), variables, (), Tally.zero())
    batch = places_at(state.step, epoch).reshape(recipe.accumulate, -1)[0]
    _, gradients = backpropagate(recipe, state, epoch, Keys.of(epoch.seed).steps, batch)
    return by_name(jax.tree.map(lambda gradient: jnp.sqrt(jnp.sum(gradient**2)), gradients))


@jax.named_scope("optimizer")
def descend(recipe: Recipe, state: TrainState, gradients: optax.Updates, epoch: Epoch) -> TrainState:
    """Move the weights, and their moving average after them."""
    params, average = state.variables["params"], state.average
    rate = epoch.peak_rate * recipe.rate_factor(state.step, epoch.total_steps)
    updates, optimizer = recipe.optimizer(rate).update(gradients, state.optimizer, params)
    variables = {**state.variables, "params": optax.apply_updates(params, updates)}
    if average:
        share = 1 - warming_decay(recipe.average, state.step)
        average = jax.tree.map(lambda old, new: (old + share * (new - old)).astype(old.dtype), average, variables)
    return state._replace(step=state.step + 1, variables=variables, optimizer=optimizer, average=average)


def train_steps(recipe: Recipe, state: TrainState, epoch: Epoch, count: jax.Array) -> TrainState:
    """`train_step`, `count` times with no return to the host. The count is data, so every call shares one loop.

    It ends early at a loss that is not finite, so that the state tells which step that was.
    """

    def goes_on(loop: tuple[jax.Array, TrainState]) -> jax.Array:
        return (loop[0] > 0) & jnp.isfinite(loop[1].tally.loss)

    return lax.while_loop(goes_on, lambda loop: (loop[0] - 1, train_step(recipe, loop[1], epoch)), (count, state))[1]
