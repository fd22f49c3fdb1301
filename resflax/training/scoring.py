"""Scores a network on a whole split."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from resflax.hardware import Hardware
from resflax.models.network import Network
from resflax.ops.arrays import Images, PerExample
from resflax.training.state import Tally, Variables
from resflax.training.steps import eval_step


class Score(NamedTuple):
    loss: float
    accuracy: float


class Scorer:
    """Mean cross-entropy and accuracy, with every example counted exactly once."""

    def __init__(self, network: Network, hardware: Hardware, batch_size: int) -> None:
        self._batch_size = batch_size
        # A GPU multiplies float32 with only ten bits of each number unless it is told otherwise.
        self._precision = "highest" if jnp.dtype(network.dtype) == jnp.float32 else "default"
        self._step = hardware.jit(functools.partial(eval_step, network), static_argnums=0)

    def __call__(
        self, variables: Variables, images: Images, labels: PerExample, between: Callable[[], None] = lambda: None
    ) -> Score:
        """`between` is called between batches, so that a long pass can be stopped."""
        count = len(labels)
        size = min(self._batch_size, count)
        tallies: list[Tally] = []
        with jax.default_matmul_precision(self._precision):
            for start in range(0, count, size):
                tallies.append(self._step(size, variables, images, labels, start))
                jax.block_until_ready(tallies[-2:-1])  # Stay one batch ahead of the device, and no more.
                between()
        losses, correct = zip(*jax.device_get(tallies), strict=True)
        return Score(sum(map(float, losses)) / count, sum(map(int, correct)) / count)
