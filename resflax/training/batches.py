"""The order of the examples, and the fetching and augmenting of each batch on the device."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from resflax.data.augment import mix, shrink
from resflax.data.batch import Batch, Mixed
from resflax.ops.arrays import Images, PerExample
from resflax.training import streaming
from resflax.training.state import Hyper, RunKeys, StepKeys
from resflax.training.task import Task, per_task


class Chunk(NamedTuple):
    """The data that a number of steps read, all of it on the device."""

    images: Images
    """The training set or, if that streams, a row of images for each call of the step."""
    labels: PerExample
    order: jax.Array
    """A row of example indices for each step of the epoch."""
    given_indices: PerExample | None
    """Each example's index in the user's array, if that differs."""


def shuffled_order(seed: jax.Array, epoch: int, examples: int, batch_size: int) -> jax.Array:
    """Return an epoch's batches of indices. The examples left over differ from one epoch to the next."""
    order = jax.random.permutation(jax.random.fold_in(RunKeys.of(seed).order, epoch), examples)
    return order[: examples - examples % batch_size].reshape(-1, batch_size)


@per_task
def compiled_shuffle(task: Task) -> jax.stages.Wrapped:
    return jax.jit(shuffled_order, static_argnums=(2, 3), out_shardings=task.devices.replicated)


def chunks(task: Task, epoch: int, step: int) -> Generator[tuple[Chunk, int], None, None]:
    """Yield the chunks from the run's `step` to the end of `epoch`, each with the step at which it runs out.

    Data that fits on the devices is one chunk.
    """
    (images, labels), batch_size, start = (
        task.splits["train"],
        task.config.train.batch_size,
        epoch * task.steps_per_epoch,
    )
    shuffled = compiled_shuffle(task)(task.hyper.seed, epoch, len(labels), batch_size)
    whole = Chunk(images, labels, shuffled, task.devices.put(task.data.train_indices))
    if not task.streams:
        yield whole, start + task.steps_per_epoch
        return
    with contextlib.closing(streaming.stream(task, np.asarray(shuffled), epoch, step - start)) as stream:
        yield from ((whole._replace(images=images), start + end) for images, end in stream)


class Feed:
    """An epoch's chunks from the run's `step` on, handed out for any steps in turn."""

    def __init__(self, task: Task, epoch: int, step: int) -> None:
        self._chunks, self._end = chunks(task, epoch, step), step

    def cover(self, steps: range) -> Iterator[tuple[Chunk, range]]:
        """Yield each chunk that the next `steps` read, with those of them that read it."""
        while steps:
            if steps.start >= self._end:
                self._chunk, self._end = next(self._chunks)
            count = self._end - steps.start
            yield self._chunk, steps[:count]
            steps = steps[count:]

    def close(self) -> None:
        self._chunks.close()


def first_chunk(task: Task) -> Chunk:
    return next(chunks(task, 0, 0))[0]


def chunk_shapes(task: Task) -> Chunk:
    """Return a chunk with shapes in place of its arrays, without reading an image or using a device."""
    data, batch_size = task.data, task.config.train.batch_size
    examples = len(data.train.labels)
    shaped: Any = jax.ShapeDtypeStruct
    images: Any = streaming.chunk_shape(task) if task.streams else shaped(data.train.images.shape, jnp.uint8)
    return Chunk(
        images=images,
        labels=shaped((examples,), jnp.int32),
        order=shaped((task.steps_per_epoch, batch_size), jnp.int32),
        given_indices=None if data.train_indices is None else shaped((examples,), jnp.int32),
    )


def indices_of(task: Task, chunk: Chunk, step: jax.Array, part: jax.Array | None, places: PerExample) -> PerExample:
    """Return the examples at `places` in the batch of `step`, or in one `part` of it."""
    return chunk.order.ravel()[task.devices.shard_batch(row_of(task, chunk, step, part) * task.part_size + places)]


def row_of(task: Task, chunk: Chunk, step: jax.Array, part: jax.Array | None) -> jax.Array:
    """Return the number of this call of the step among the epoch's."""
    return step % len(chunk.order) * task.config.train.accumulate + (0 if part is None else part)


@jax.named_scope("batch")
def get_batch(
    task: Task, chunk: Chunk, hyper: Hyper, step: jax.Array, part: jax.Array | None, chosen: PerExample | None = None
) -> Batch:
    """Fetch, augment and resize the batch of `step`, or one `part` of it, or only the `chosen` places in that."""
    keys, size = StepKeys.of(hyper.seed, step, part), task.part_size

    def fetch(key: jax.Array, shift: int) -> Batch:
        places = (jnp.arange(size) - shift) % size if shift else jnp.arange(size)  # A needless % costs a kernel.
        places = places if chosen is None else jnp.roll(chosen, shift)
        indices = indices_of(task, chunk, step, part, places)
        if task.streams:
            row = chunk.images[row_of(task, chunk, step, part) % len(chunk.images)]
            images = jnp.roll(row, shift, 0) if chosen is None else row[places]
        else:
            images = chunk.images[indices]
        given = indices if chunk.given_indices is None else chunk.given_indices[indices]
        batch = task.augment(Batch(images, chunk.labels[indices], given), indices, key, step)
        return batch._replace(images=task.devices.shard_batch(shrink(batch.images, task.phase.scale)))

    batch = fetch(keys.augment, 0)
    if not (task.config.augment.mixup or task.config.augment.cutmix):
        return batch
    # Each device fetches its own partners. Only if the data streams does one image go to the next device.
    partners = fetch(keys.mixup_partner, 1)
    images, share = mix(task.config.augment, keys.mixup_share, batch.images, partners.images)
    return Batch(images, Mixed(batch.labels, partners.labels, share), batch.indices)  # type: ignore[arg-type]
