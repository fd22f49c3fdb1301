"""Runs a network over images, with each counted exactly once. Training, `evaluate` and `predict` all evaluate here."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from resflax.data.preparation import Shape
from resflax.hardware import Hardware, is_debugging
from resflax.models.network import Network, Variables, logits_in
from resflax.ops.arrays import Features, Images
from resflax.ops.loss import cross_entropy
from resflax.runtime.devices import Devices


class Metrics(NamedTuple):
    loss: float
    """Mean cross-entropy."""
    accuracy: float

    @classmethod
    def of(cls, logits: np.ndarray, labels: np.ndarray) -> "Metrics":
        parts = [jax.jit(cross_entropy)(logits[rows], labels[rows]) for rows in row_blocks(logits)]
        losses = np.concatenate(jax.device_get(parts), dtype=np.float64)
        return cls(float(losses.mean()), float(np.mean(logits.argmax(axis=-1) == labels)))


def row_blocks(logits: np.ndarray) -> list[slice]:
    """Cut the rows into blocks, so that with many classes no working copy is as large as all the logits."""
    rows = max(2**22 // logits.shape[1], 1)
    return [slice(start, start + rows) for start in range(0, len(logits), rows)]


def probabilities(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class View(NamedTuple):
    """One way to show an image at test time: moved along the diagonal with reflected edges, and perhaps mirrored."""

    mirrored: bool = False
    shift: int = 0


def views_of(mirror: bool, shift: int) -> list[View]:
    """Return the views that a config's `test` section asks for. The plain one is first."""
    return [View(mirrored, by) for mirrored in sorted({False, mirror}) for by in sorted({0, -shift, shift}, key=abs)]


def show(images: Images, view: View) -> Images:
    if view.shift:
        (_, height, width, _), margin = images.shape, abs(view.shift)
        padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)), "reflect")
        corner = margin + view.shift
        images = padded[:, corner : corner + height, corner : corner + width]
    return jnp.flip(images, axis=2) if view.mirrored else images


class Logits(NamedTuple):
    plain: np.ndarray
    mean: np.ndarray
    """The mean over the views, which is the network's answer."""


def is_unsure(logits: Any, margin: float) -> Any:
    """Return True for each row whose two highest logits lie less than `margin` apart. It takes NumPy or JAX arrays."""
    return (logits > logits.max(axis=1, keepdims=True) - margin).sum(axis=1) > 1


def eval_step(network: Network, variables: Variables, images: Images) -> Features:
    return logits_in(network.apply(variables, images, train=False))


def eval_batch_size(hardware: Hardware, shape: Shape, trained_at_once: int) -> int:
    """Choose the images for each device. With no backward pass, four times as many fit as in training."""
    fitting = 2 ** math.floor(math.log2(max(hardware.eval_pixels / math.prod(shape[:2]), 1)))
    return min(hardware.eval_batch_size, fitting, 4 * trained_at_once)


def take(images: Images, indices: jax.Array) -> Images:
    return images[indices]


class Evaluator:
    """Computes a network's logits, `batch_size` images on each device at a time.

    Every view of every batch goes through one program, wherever the images lie. Another `step` may give other rows.
    With a `margin`, only the images that the plain view leaves unsure get the others.
    """

    def __init__(
        self,
        network: Network,
        hardware: Hardware,
        devices: Devices,
        batch_size: int,
        views: Sequence[View] = (View(),),
        margin: float | None = None,
        step: Callable[..., Features] = eval_step,
    ) -> None:
        self._batch_size, self._devices, self.views = batch_size, devices, views
        self._margin = margin
        # A GPU multiplies float32 with only ten bits of each number unless it is told otherwise.
        self._precision = "highest" if jnp.dtype(network.dtype) == jnp.float32 else "default"
        placed = {"in_shardings": (devices.replicated, devices.batch_sharding), "out_shardings": devices.replicated}
        self._jitted, self._hardware = hardware.jit(functools.partial(step, network), **placed), hardware
        self._compiled: dict[int, jax.stages.Compiled] = {}
        self._take = jax.jit(take, out_shardings=devices.batch_sharding)
        self._show = jax.jit(show, static_argnums=1, out_shardings=devices.batch_sharding)

    def size_for(self, images: int) -> int:
        """Choose the batch size for so many images. Each size is compiled anew, so a few round up to a power of two."""
        each = -(-images // self._devices.count)
        return self._devices.count * min(self._batch_size, 1 << (each - 1).bit_length())

    def logits(
        self, variables: Variables, images: Any, between: Callable[[], None] = lambda: None, size: int | None = None
    ) -> Logits:
        """Return the logits of `images` on the devices, in memory or on disk. Call `between` after each batch."""
        size = size or self.size_for(len(images))
        plain = self._summed(variables, images, np.arange(len(images)), self.views[:1], size, between)
        if len(self.views) == 1:
            return Logits(plain, plain)
        mean = plain.copy()
        if len(rows := self.with_views(plain)):
            mean[rows] += self._summed(variables, images, rows, self.views[1:], size, between)
            mean[rows] /= len(self.views)
        return Logits(plain, mean)

    def with_views(self, plain: np.ndarray) -> np.ndarray:
        """Return the indices of the images that get every view, given the logits of their plain one."""
        return np.flatnonzero(is_unsure(plain, self._margin)) if self._margin else np.arange(len(plain))

    def passes(self, logits: Logits) -> int:
        """Count the forward passes that `logits` took."""
        return len(logits.plain) + (len(self.views) - 1) * len(self.with_views(logits.plain))

    def _summed(
        self,
        variables: Variables,
        images: Any,
        rows: np.ndarray,
        views: Sequence[View],
        size: int,
        between: Callable[[], None],
    ) -> np.ndarray:
        """Return the logits of the images at `rows`, summed over `views`."""

        def each_batch() -> Iterator[tuple[int, jax.Array]]:
            for start in range(0, len(rows), size):
                indices = rows.take(np.arange(start, start + size), mode="clip")  # The last image fills a short batch.
                if isinstance(images, jax.Array):
                    batch = self._take(images, indices.astype(np.int32))
                else:
                    batch = self._devices.put_sharded(images, indices)
                for view in views:
                    yield start, self._step(variables, batch if view == View() else self._show(batch, view))
                    between()

        total = None
        with jax.default_matmul_precision(self._precision):
            # Taking them in pairs keeps one batch ahead of the device, and no more.
            for current, _ in itertools.pairwise(itertools.chain(each_batch(), [None])):
                assert current
                start, logits = current
                total = np.zeros((len(rows), logits.shape[1]), logits.dtype) if total is None else total
                total[start : start + size] += np.asarray(logits)[: len(rows) - start]
        assert total is not None
        return total

    def _step(self, variables: Variables, batch: Images) -> Features:
        if is_debugging():
            return self._jitted(variables, batch)
        return self.compile(variables, batch)(variables, batch)

    def compile(self, variables: Variables, batch: Images) -> jax.stages.Compiled:
        """Return the program for batches like `batch`. The arguments may be shapes in place of arrays."""
        if len(batch) not in self._compiled:
            with jax.default_matmul_precision(self._precision):
                self._compiled[len(batch)] = self._hardware.compile(self._jitted.lower(variables, batch))
        return self._compiled[len(batch)]
