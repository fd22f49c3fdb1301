"""Feeds the devices from images that stay on the host or on disk, a chunk of batches at a time.

Each process reads only the images of its own devices, and each device receives only its own. Grain reads ahead.
"""

import contextlib
import math
from collections.abc import Generator
from typing import Any, cast

import jax
import numpy as np

from resflax.data.boxes import BOX_DRAWS
from resflax.data.files.undecoded import Undecoded
from resflax.runtime.threads import CORES, ahead
from resflax.training.task import Task

CHUNK_BYTES = 2**26
"""For each device."""
BLOCK = 16
"""The most files that a thread decodes at a time."""


def chunk_steps(task: Task) -> int:
    batch_bytes = task.config.train.batch_size * math.prod(task.data.image_shape) // task.devices.count
    return min(max(CHUNK_BYTES // batch_bytes, 1), task.steps_per_epoch)


def chunk_shape(task: Task) -> jax.ShapeDtypeStruct:
    """A chunk has a row of images for each call of the step: a batch or, with gradient accumulation, a part of one."""
    train = task.config.train
    shape = chunk_steps(task) * train.accumulate, train.batch_size // train.accumulate, *task.data.image_shape
    return jax.ShapeDtypeStruct(shape, np.uint8, sharding=task.devices.row_sharding)


def stream(task: Task, order: np.ndarray, epoch: int, done: int) -> Generator[tuple[jax.Array, int], None, None]:
    """Yield the images of an epoch's chunks from its step `done` on, each with the step at which it runs out."""
    import grain

    like, images, least_area = chunk_shape(task), task.data.train.images, task.config.augment.resized_crop
    (length, width), parts = like.shape[:2], task.config.train.accumulate
    rows, shares = order.reshape(-1, width), task.devices.own_shares(width)
    size = BLOCK if isinstance(images, Undecoded) else width
    blocks = [
        slice(start, min(start + size, share.stop))
        for share in shares
        for start in range(share.start, share.stop, size)
    ]

    def read(number: int) -> np.ndarray:
        row, block = divmod(number, len(blocks))
        indices = rows[row, blocks[block]]
        if not (least_area and isinstance(images, Undecoded)):
            return images[indices]
        # A crop depends on the seed, the epoch and the image, and not on who reads it.
        seeds = ([task.config.seed, epoch, index] for index in indices.tolist())
        draws = (np.random.default_rng(seed).random(BOX_DRAWS) for seed in seeds)
        return np.stack([images.crop(index, each, least_area) for index, each in zip(indices, draws, strict=True)])

    def assemble(first: int, results: Any) -> tuple[jax.Array, int]:
        """The last chunk is as long as the others, so that one compiled step serves them all. Its end is unused."""
        own = {share.start: np.zeros((length, share.stop - share.start, *like.shape[2:]), np.uint8) for share in shares}
        end = min(first + length, len(rows))
        for row in range(max(first, done * parts), end):
            for block in blocks:
                start = max(start for start in own if start <= block.start)
                own[start][row - first, block.start - start : block.stop - start] = next(results)
        return jax.make_array_from_callback(
            like.shape, like.sharding, lambda at: own[cast(Any, at)[1].start or 0]
        ), end // parts

    numbers = grain.MapDataset.range(done * parts * len(blocks), len(rows) * len(blocks))
    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=4 * CORES)
    firsts = range(done * parts // length * length, len(rows), length)
    if done * parts < len(rows):
        with contextlib.closing(iter(numbers.map(read).to_iter_dataset(options))) as results:
            yield from ahead(lambda first: assemble(first, results), firsts, lead=1)
