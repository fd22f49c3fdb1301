"""The order of the examples, and the fetching and augmenting of each batch on the device."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from resflax.data.augment import mix, shrink
from resflax.data.batch import Batch, Mixed
from resflax.ops.arrays import Images, PerExample
from resflax.runtime.threads import ahead
from resflax.training.state import Hyper, RunKeys, StepKeys
from resflax.training.task import Task, per_task

CHUNK_BYTES = 2**26


class Chunk(NamedTuple):
    """The data that a number of steps read, all of it on the device."""

    images: Images
    """The training set or, if that streams, the images of this chunk's batches in the order of their use."""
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


def chunks(task: Task, epoch: int, step: int) -> Iterator[tuple[Chunk, int]]:
    """Yield the chunks from the run's `step` to the end of `epoch`, each with the step at which it runs out.

    Data that fits on the devices is one chunk. Data that streams is read a chunk ahead, in a thread.
    """
    (images, labels), batch_size, steps = task.splits["train"], task.config.train.batch_size, task.steps_per_epoch
    done = step - epoch * steps
    shuffled = compiled_shuffle(task)(task.hyper.seed, epoch, len(labels), batch_size)
    whole = Chunk(images, labels, shuffled, task.devices.put(task.data.train_indices))
    if not task.streams:
        return iter([(whole, (epoch + 1) * steps)])
    order, length = np.asarray(whole.order), streamed_steps(task)

    def read(start: int) -> tuple[Chunk, int]:
        # The last chunk is filled up to the length of the others, so that one compiled step serves them all.
        indices = order.take(np.arange(start, start + length), axis=0, mode="clip").ravel()
        return whole._replace(images=task.devices.put(images[indices])), epoch * steps + min(start + length, steps)

    return ahead(read, range(done - done % length, steps, length), lead=1)


def streamed_steps(task: Task) -> int:
    """Count the steps in each chunk of data that streams."""
    batch_bytes = task.config.train.batch_size * math.prod(task.data.image_shape)
    return min(max(CHUNK_BYTES // batch_bytes, 1), task.steps_per_epoch)


def first_chunk(task: Task) -> Chunk:
    return next(chunks(task, 0, 0))[0]


def chunk_shapes(task: Task) -> Chunk:
    """Return a chunk with shapes in place of its arrays, without reading an image or using a device."""
    data, batch_size = task.data, task.config.train.batch_size
    examples = len(data.train.labels)
    images = streamed_steps(task) * batch_size if task.streams else examples
    shaped: Any = jax.ShapeDtypeStruct
    return Chunk(
        images=shaped((images, *data.image_shape), jnp.uint8),
        labels=shaped((examples,), jnp.int32),
        order=shaped((task.steps_per_epoch, batch_size), jnp.int32),
        given_indices=None if data.train_indices is None else shaped((examples,), jnp.int32),
    )


@jax.named_scope("batch")
def get_batch(task: Task, scale: float, chunk: Chunk, hyper: Hyper, step: jax.Array, part: jax.Array | None) -> Batch:
    """Fetch and augment the batch of `step`, or one `part` of it, and shrink its images to `scale`."""
    keys, (steps, size) = StepKeys.of(hyper.seed, step, part), chunk.order.shape
    positions = step % steps * size + jnp.arange(size)  # In the epoch's order.
    if part is not None:
        positions = positions.reshape(task.config.train.accumulate, -1)[part]

    def fetch(key: jax.Array, positions: PerExample) -> Batch:
        positions = task.devices.shard_batch(positions)
        indices = chunk.order.ravel()[positions]
        images = chunk.images[positions % len(chunk.images) if task.streams else indices]
        given = indices if chunk.given_indices is None else chunk.given_indices[indices]
        batch = task.augment(Batch(images, chunk.labels[indices], given), indices, key, step)
        return batch._replace(images=task.devices.shard_batch(shrink(batch.images, scale)))

    batch = fetch(keys.augment, positions)
    if not (task.config.augment.mixup or task.config.augment.cutmix):
        return batch
    # Each device fetches its own partners, so that no image travels between devices.
    partners = fetch(keys.mixup_partner, jnp.roll(positions, 1))
    images, share = mix(task.config.augment, keys.mixup_share, batch.images, partners.images)
    return Batch(images, Mixed(batch.labels, partners.labels, share), batch.indices)  # type: ignore[arg-type]
