"""Puts the data on the device and compiles the steps that run on it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from resflax.data.dataset import Dataset
from resflax.errors import UserError, first_line
from resflax.hardware import Hardware
from resflax.training.optimizers import require_rate_outside_state
from resflax.training.scoring import Score, Scorer
from resflax.training.state import TrainState, Variables, initial_state
from resflax.training.steps import Epoch, Recipe, shuffled_batches, train_step, train_steps

INIT_IMAGES = 5000
"""About how many images, spread evenly through the training set, a network sees when it is initialised."""


class Trainer:
    """The device's side of a run. It keeps no training state: the loop passes that in and takes it back."""

    def __init__(
        self, recipe: Recipe, hardware: Hardware, data: Dataset, *, seed: int, rate: float, epochs: int, batch_size: int
    ) -> None:
        self.epochs, self.batch_size = epochs, batch_size
        self.steps_per_epoch = len(data.train.labels) // batch_size
        self.total_steps = epochs * self.steps_per_epoch
        self.steps_per_call = hardware.steps_per_call
        self._rate = rate
        self._init_key, self._order_key, self._step_key = jax.random.split(jax.random.key(seed), 3)
        self._init_images = data.train.images[:: max(len(data.train.images) // INIT_IMAGES, 1)]
        self._splits = jax.device_put(data.splits())
        self._init = hardware.jit_one_off(functools.partial(initial_state, recipe.network, recipe.optimizer(rate)))
        self._shuffle = jax.jit(shuffled_batches, static_argnums=(2, 3))
        # Scoring keeps no activations for a backward pass, so wherever a training batch fits, four times as many do.
        scorer = functools.partial(Scorer, hardware=hardware, batch_size=min(hardware.eval_batch_size, 4 * batch_size))
        self._quick = scorer(recipe.network)
        in_float32 = jnp.dtype(recipe.network.dtype) == jnp.float32
        self._exact = self._quick if in_float32 else scorer(recipe.network.clone(dtype=jnp.float32))
        self._traced = self._trace(recipe, hardware)

    def _trace(self, recipe: Recipe, hardware: Hardware) -> jax.stages.Traced:
        """Tracing runs the loss and the optimiser for the first time, so this is where their mistakes show."""
        step, count = (train_step, ()) if self.steps_per_call == 1 else (train_steps, (np.int32(1),))
        jitted = hardware.jit(functools.partial(step, recipe), donate_argnums=0)
        try:
            require_rate_outside_state(self.state_shapes().optimizer)
            return jitted.trace(self.state_shapes(), self.epoch(0), *count)
        except (TypeError, ValueError) as error:
            raise UserError(f"The model, loss and optimiser cannot take a step: {first_line(error)}") from error

    @property
    def has_validation(self) -> bool:
        return "validation" in self._splits

    def initial_state(self) -> TrainState:
        return self._init(self._init_key, self._init_images)

    def state_shapes(self) -> TrainState:
        return self._init.eval_shape(self._init_key, self._init_images)

    def epoch(self, index: int) -> Epoch:
        images, labels = self._splits["train"]
        batches = self._shuffle(self._order_key, index, len(labels), self.batch_size)
        rate, total_steps = jax.device_put((np.float32(self._rate), np.int32(self.total_steps)))
        return Epoch(images, labels, batches, self._step_key, rate, total_steps)

    def compile(self) -> None:
        """Compile the step ahead of time, which keeps compilation out of the training clock."""
        self._step = self._traced.lower().compile()

    def program_text(self) -> str:
        """The compiled step, in XLA's own notation."""
        return self._step.as_text()

    def advance(self, state: TrainState, epoch: Epoch, count: int) -> TrainState:
        """Take `count` steps, at most `steps_per_call`, in one call. This uses up `state`."""
        return self._step(state, epoch) if self.steps_per_call == 1 else self._step(state, epoch, np.int32(count))

    def score(
        self, variables: Variables, split: str, *, exact: bool, between: Callable[[], None] = lambda: None
    ) -> Score:
        """Score a split in the training precision, or in float32 if `exact`."""
        images, labels = self._splits[split]
        return (self._exact if exact else self._quick)(variables, images, labels, between)
