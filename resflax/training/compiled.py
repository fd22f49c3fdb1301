"""Compiles a recipe's steps for one data set, and runs them on the devices."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError

from resflax.data.augment import scaled_shape
from resflax.data.dataset import Dataset
from resflax.errors import UserError, first_line
from resflax.hardware import Hardware
from resflax.models.anatomy import list_layers
from resflax.models.network import Variables
from resflax.runs.weights import Arrays
from resflax.runtime.memory import require_memory
from resflax.training.batches import stretches
from resflax.training.evaluation import Evaluator, Logits, View, eval_batch_size
from resflax.training.optimizers import require_rate_outside_state
from resflax.training.state import TrainState
from resflax.training.step import (
    Epoch,
    Recipe,
    gradient_sizes,
    initial_state,
    shuffled_batches,
    train_step,
    train_steps,
)

INIT_IMAGES = 5000
"""About how many images, spread evenly through the training set, a network sees when it is initialised."""
INIT_BYTES = 2**26
"""It sees fewer if they are large."""


class Trainer:
    """The devices' side of a run. It keeps no training state: the loop passes that in and takes it back.

    `splits` is the data on the devices, but for images that stream. The run goes through `scales` in equal shares of
    its epochs, and starts from the `trained` weights if there are any.
    """

    def __init__(
        self,
        recipe: Recipe,
        hardware: Hardware,
        data: Dataset,
        splits: Mapping[str, Any],
        *,
        batch_size: int,
        epochs: int,
        scales: Sequence[float] = (1.0,),
        views: Sequence[View] = (View(),),
        preview: int | None = None,
        trained: Arrays | None = None,
    ) -> None:
        self.recipe, self.hardware, self.data, self.devices = recipe, hardware, data, recipe.devices
        self.batch_size, self.epochs, self.views = batch_size, epochs, list(views)
        self.seed, self.rate = 0, 0.0
        self.steps_per_epoch = len(data.train.labels) // batch_size
        self.total_steps = epochs * self.steps_per_epoch
        self.steps_per_call = max(hardware.steps_per_call // recipe.accumulate, 1)
        # Counted from the end, so that a run of any length finishes on the last scale.
        self.scales = [scales[-1 - (epochs - 1 - index) * len(scales) // epochs] for index in range(epochs)]
        self.layers = list_layers(recipe.network, data.image_shape, len(data.class_names))
        self._splits, self._preview = splits, preview
        sample = min(INIT_IMAGES, max(INIT_BYTES // math.prod(data.image_shape), 2))
        self._init_inputs = data.train.images[:: max(len(data.train.images) // sample, 1)], trained
        replicated = self.devices.replicated
        self._init = hardware.jit_one_off(functools.partial(initial_state, recipe), out_shardings=replicated)
        self._shuffle = jax.jit(shuffled_batches, static_argnums=(2, 3), out_shardings=replicated)
        self._gradient_sizes = hardware.jit(functools.partial(gradient_sizes, recipe), in_shardings=replicated)
        size = eval_batch_size(hardware, data.image_shape, batch_size // recipe.accumulate // self.devices.count)
        self._exact = Evaluator(recipe.exact_network, hardware, self.devices, size, self.views)
        in_float32 = jnp.dtype(recipe.network.dtype) == jnp.float32
        is_same = in_float32 and len(self.views) == 1
        self._quick = self._exact if is_same else Evaluator(recipe.network, hardware, self.devices, size)
        self._traced = {scale: self._trace(scale) for scale in dict.fromkeys(self.scales)}
        self._forward_flops = {scale: self._count_flops(scale) for scale in {1.0, *self.scales}}
        self._compiled: dict[float, jax.stages.Compiled] = {}

    def _trace(self, scale: float) -> jax.stages.Traced:
        """Tracing runs the loss and the optimiser for the first time, so this is where their mistakes show."""
        step, count = (train_step, ()) if self.hardware.steps_per_call == 1 else (train_steps, (np.int32(1),))
        step_at_scale = functools.partial(step, dataclasses.replace(self.recipe, scale=scale))
        everywhere = self.devices.replicated
        jitted = self.hardware.jit(step_at_scale, donate_argnums=0, in_shardings=everywhere, out_shardings=everywhere)
        try:
            require_rate_outside_state(self.state_shapes().optimizer)
            return jitted.trace(self.state_shapes(), self.epoch(0), *count)
        except UserError:
            raise
        except (TypeError, ValueError, FlaxError) as error:
            if scale != 1:
                self._trace(1.0)  # If that fails too, the scale is not to blame.
                remedy = "Raise it or, in a CNN, set model.global_pool."
                raise UserError(f"The model fails at {scale} in train.scales. {remedy} {first_line(error)}") from error
            raise UserError(f"The model, loss and optimiser cannot take a step: {first_line(error)}") from error

    def _count_flops(self, scale: float) -> int:
        shape, classes = scaled_shape(self.data.image_shape, scale), len(self.data.class_names)
        layers = self.layers if scale == 1 else list_layers(self.recipe.network, shape, classes)
        return sum(layer.flops for layer in layers)

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in jax.tree.leaves(self.state_shapes().variables["params"]))

    def flops(self) -> int:
        """A run's arithmetic: three forward passes for each image trained on, and one for each view of the test set."""
        training = 3 * self.steps_per_epoch * self.batch_size * sum(self._forward_flops[s] for s in self.scales)
        return training + len(self.views) * len(self.data.test.labels) * self._forward_flops[1.0]

    def at(self, seed: int, rate: float) -> Self:
        """The trainer for one seed and peak rate. It shares this one's compiled programs."""
        twin = copy.copy(self)
        twin.seed, twin.rate = seed, rate
        return twin

    def initial_state(self) -> TrainState:
        return self._init(np.int32(self.seed), *self._init_inputs)

    def state_shapes(self) -> TrainState:
        return self._init.eval_shape(np.int32(self.seed), *self._init_inputs)

    def stretches(self, index: int, step: int = 0) -> Iterator[tuple[Epoch, int]]:
        """What epoch `index` reads from its step `step` on, each with the step of the epoch at which it runs out."""
        images, labels = self._splits["train"]
        numbers = self.devices.put((np.int32(self.seed), np.float32(self.rate), np.int32(self.total_steps)))
        epoch = Epoch(images, labels, self._shuffle(numbers[0], index, len(labels), self.batch_size), *numbers)
        return (
            stretches(images, epoch, step, self.devices)
            if self.recipe.streams
            else iter([(epoch, self.steps_per_epoch)])
        )

    def epoch(self, index: int) -> Epoch:
        """All of it or, if the data streams, its start."""
        return next(self.stretches(index))[0]

    def compile(self) -> None:
        """Compile the steps ahead of time, which keeps compilation out of the training clock."""
        for scale, traced in self._traced.items():
            if scale not in self._compiled:
                step = self.hardware.compile(traced.lower())
                require_memory(step, self.hardware, self.batch_size, self.recipe.accumulate, self.devices.count)
                self._compiled[scale] = step

    def program_text(self) -> str:
        """The last epoch's compiled step, in XLA's own notation."""
        return self._compiled[self.scales[-1]].as_text() or ""

    def advance(self, state: TrainState, epoch: Epoch, count: int, scale: float | None = None) -> TrainState:
        """Take `count` steps, at `scale` or else at the last epoch's. This uses up `state`."""
        step, parts = self._compiled[scale or self.scales[-1]], count * self.recipe.accumulate
        if self.hardware.steps_per_call > 1:
            return step(state, epoch, np.int32(parts))
        for _ in range(parts):
            state = jax.block_until_ready(step(state, epoch))
        return state

    def gradient_sizes(self, variables: Variables) -> dict[str, np.ndarray]:
        inputs = self.devices.put(jax.device_get(variables)), self.epoch(0)
        return jax.device_get(self.hardware.compile(self._gradient_sizes.lower(*inputs))(*inputs))

    def logits(self, variables: Variables, split: str, between: Callable[[], None] = lambda: None) -> Logits:
        """A split's final logits: in float32, and with any test-time augmentation."""
        return self._exact.logits(variables, self._splits[split].images, between)

    def quick_logits(self, variables: Variables, split: str, between: Callable[[], None] = lambda: None) -> np.ndarray:
        """Between epochs: in the training precision, and perhaps for only the first so many test images."""
        is_cut = split == "test" and self._preview
        images = self.data.test.take(slice(self._preview)).images if is_cut else self._splits[split].images
        return self._quick.logits(variables, images, between).plain
