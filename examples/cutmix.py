"""CutMix (Yun et al., 2019): paste in a box from another image, and mix the two labels by area.

resflax --config=examples/cutmix.py
"""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import resflax


def cutmix(batch: resflax.Batch, key: jax.Array, num_classes: int) -> resflax.Batch:
    height, width = batch.images.shape[1:3]
    area, row, column = jax.random.uniform(key, (3,))
    in_rows = jnp.abs((jnp.arange(height) + 0.5) / height - row) < jnp.sqrt(area) / 2
    in_columns = jnp.abs((jnp.arange(width) + 0.5) / width - column) < jnp.sqrt(area) / 2
    box = jnp.outer(in_rows, in_columns)

    # The batch is shuffled, so each image's neighbour is a random partner.
    images = jnp.where(box[None, :, :, None], jnp.roll(batch.images, 1, axis=0), batch.images)
    labels, share = jax.nn.one_hot(batch.labels, num_classes), box.mean()
    return batch._replace(images=images, labels=(1 - share) * labels + share * jnp.roll(labels, 1, axis=0))


def get_config() -> ConfigDict:
    config = resflax.get_config("quickstart")
    config.augment.name = cutmix
    return config
