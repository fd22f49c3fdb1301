"""A run's augmentation: the built-in steps that its config turns on, and then the user's own."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.data.augment import augment
from resflax.data.batch import Batch
from resflax.errors import UserError
from resflax.ops.arrays import is_float, widen

Augmentation = Callable[[Batch, jax.Array, jax.Array, jax.Array], Batch]
"""From a batch, its indices among the images that train, a key and the step's number to a batch."""
OWN_STREAM = 1000
"""Folded into the key for the user's augmentation. It lies beyond the keys that the built-in steps split off."""


def build_augmentation(settings: ConfigDict, num_classes: int, steps_per_epoch: int, total_steps: int) -> Augmentation:
    """Build what a config's `augment` section describes, but for mixing, which needs two batches."""

    def built_in(batch: Batch, indices: jax.Array, key: jax.Array, step: jax.Array) -> Batch:
        return batch._replace(images=augment(settings, key, batch.images, indices, step // steps_per_epoch))

    if settings.name is None:
        return built_in
    function, name = user_code.resolve(settings.name), user_code.name_of(settings.name)
    offered, later = {"num_classes": num_classes, "total_steps": total_steps}, user_code.declared(function, {"step": 0})
    own = user_code.configure(function, offered, settings.options, "batch", "key", **later)

    def both(batch: Batch, indices: jax.Array, key: jax.Array, step: jax.Array) -> Batch:
        batch = built_in(batch, indices, key, step)
        batch = batch._replace(images=widen(batch.images))
        result = own(batch, jax.random.fold_in(key, OWN_STREAM), **dict.fromkeys(later, step))
        if not isinstance(result, Batch):
            raise UserError(f"{name} must return a Batch, such as `batch._replace(images=images)`.")
        labels, size = jnp.asarray(result.labels), len(result.images)
        if labels.shape != ((size, num_classes) if is_float(labels) else (size,)) or size != len(batch.images):
            raise UserError(
                f"{name} returns {size} images and {labels.dtype} labels of shape {labels.shape}. It must return"
                f" {len(batch.images)} images, each with a class number or a row of {num_classes} probabilities."
            )
        return Batch(result.images, labels, batch.indices if result.indices is None else result.indices)

    return both
