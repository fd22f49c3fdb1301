"""Runs a network over a whole split, with every example counted exactly once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from resflax.data.augment import crop, mirror
from resflax.hardware import Hardware
from resflax.models.network import Network
from resflax.ops.arrays import Features, Images
from resflax.ops.loss import cross_entropy
from resflax.training.devices import Devices
from resflax.training.state import Variables


class Score(NamedTuple):
    loss: float
    """Mean cross-entropy."""
    accuracy: float

    @classmethod
    def of(cls, logits: np.ndarray, labels: np.ndarray) -> "Score":
        losses = np.asarray(jax.jit(cross_entropy)(logits, labels), np.float64)
        return cls(float(losses.mean()), float(np.mean(logits.argmax(axis=-1) == labels)))


class View(NamedTuple):
    """One way to show an image at test time: perhaps mirrored, and moved along the diagonal with reflected edges."""

    mirrored: bool = False
    shift: int = 0


def extra_views(mirror: bool, shift: int) -> list[View]:
    """The views that a config's `test` section adds to the plain one."""
    return [View(mirrored, by) for mirrored in sorted({False, mirror}) for by in sorted({0, -shift, shift}, key=abs)][
        1:
    ]


def eval_step(
    network: Network,
    devices: Devices,
    margin: int | None,
    size: int,
    variables: Variables,
    images: Images,
    start: jax.Array,
    view: View,
) -> Features:
    """The logits of `size` images from `start` on. Places past the end repeat the last image.

    The view is data, so all views share one program. `margin` is the largest shift, or None if there are no views.
    """
    images = images.at[devices.share_out(start + jnp.arange(size))].get(mode="clip")
    if margin is not None:
        corner = jnp.full(size, margin + view.shift)
        images = mirror(crop(images, margin, True, corner, corner), jnp.full(size, view.mirrored))
    return jnp.asarray(network.apply(variables, devices.share_out(images), train=False))


class Scorer:
    """`batch_size` is for each device."""

    def __init__(
        self, network: Network, hardware: Hardware, devices: Devices, batch_size: int, views: list[View] | None = None
    ) -> None:
        self._batch_size, self._device_count = batch_size, devices.count
        # A GPU multiplies float32 with only ten bits of each number unless it is told otherwise.
        self._precision = "highest" if jnp.dtype(network.dtype) == jnp.float32 else "default"
        step = functools.partial(eval_step, network, devices, max(view.shift for view in views) if views else None)
        self._step = hardware.jit(step, static_argnums=0, out_shardings=devices.replicated)

    def logits(
        self, variables: Variables, images: Images, between: Callable[[], None] = lambda: None, view: View | None = None
    ) -> np.ndarray:
        """`between` is called between batches, so that a long pass can be stopped."""
        size = self._device_count * min(self._batch_size, -(-len(images) // self._device_count))
        batches: list[Features] = []
        with jax.default_matmul_precision(self._precision):
            for start in range(0, len(images), size):
                batches.append(self._step(size, variables, images, start, view or View()))
                jax.block_until_ready(batches[-2:-1])  # Stay one batch ahead of the device, and no more.
                between()
        return np.concatenate(jax.device_get(batches))[: len(images)]
