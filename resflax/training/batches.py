"""Feeds training from a set that is too large for the devices: a stretch of batches at a time, read ahead."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from resflax.runtime.devices import Devices
from resflax.runtime.threads import ahead
from resflax.training.step import Epoch

STRETCH_BYTES = 2**26


def stretches(images: Any, epoch: Epoch, first: int, devices: Devices) -> Iterator[tuple[Epoch, int]]:
    """From the epoch's step `first` on: `epoch` with the images of a stretch in it, and the step where that ends."""
    batches = np.asarray(epoch.batches)
    steps = min(max(STRETCH_BYTES // (batches.shape[1] * math.prod(images.shape[1:])), 1), len(batches))

    def read(start: int) -> tuple[Epoch, int]:
        # The last stretch is filled up to the length of the others, so that one compiled step serves them all.
        order = batches.take(np.arange(start, start + steps), axis=0, mode="clip").ravel()
        return epoch._replace(images=devices.put(images[order])), min(start + steps, len(batches))

    return ahead(read, range(first - first % steps, len(batches), steps), lead=1)
