"""A batch of examples, as an objective or an augmentation sees it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from resflax.ops.arrays import Features, Images, PerExample


class Mixed(NamedTuple):
    """The labels of a batch after mixup or CutMix. Keeping both suits a loss that takes only class numbers."""

    own: jax.Array
    other: jax.Array
    share: jax.Array
    """The weight of `own`."""


Labels = jax.Array | Mixed


class Batch(NamedTuple):
    images: Images
    """NHWC pixels from 0 to 255."""
    labels: Labels
    """A class number for each image or, once labels have been mixed, a row of probabilities."""
    indices: PerExample | None = None
    """Each image's index in the training set as it was given, before any validation split."""


def as_probabilities(labels: Labels, num_classes: int) -> Features:
    """Return labels of any form as a row of probabilities for each image."""
    if isinstance(labels, Mixed):
        own, other = (as_probabilities(part, num_classes) for part in (labels.own, labels.other))
        return labels.share * own + (1 - labels.share) * other
    return labels if labels.ndim == 2 else jax.nn.one_hot(labels, num_classes)


def main_class(labels: Labels) -> PerExample:
    """Return each image's class or, for a mixed label, the class with the largest share."""
    if isinstance(labels, Mixed):
        return jnp.where(labels.share < 0.5, main_class(labels.other), main_class(labels.own))
    return labels.argmax(axis=1) if labels.ndim == 2 else labels
