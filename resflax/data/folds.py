"""Which images are tested on, where that is not the source's own test set: a fold of them, or none."""

import dataclasses

import numpy as np

from resflax.data.dataset import Dataset, Split, require_classes
from resflax.data.files.stored import Files
from resflax.data.near_copies import near_copy_groups
from resflax.data.splitting import by_class, shuffled
from resflax.errors import UserError


def joined(splits: list[Split]) -> Split:
    parts, labels = [images for images, _ in splits], np.concatenate([labels for _, labels in splits])
    return Split(parts[0].followed_by(parts[1:]) if isinstance(parts[0], Files) else np.concatenate(parts), labels)  # type: ignore[arg-type]


def without_test(data: Dataset) -> Dataset:
    """Train on every image, as for a final model."""
    whole = joined([*data.splits().values()])
    note = "Every image trains, so there is no test set and no score."
    return dataclasses.replace(data, train=whole, test=whole.take(slice(0)), validation=None, notes=(*data.notes, note))


def with_fold(data: Dataset, fold: int, folds: int, find_near: bool) -> Dataset:
    """Test on one fold of the training and validation images. A test set of the source's own is left for later."""
    whole = joined([split for name, split in data.splits().items() if name != "test"])
    images, labels = whole
    if isinstance(images, Files):
        groups = images.groups
    else:
        groups = near_copy_groups(images, labels) if find_near else np.arange(len(labels))
    held = assign_folds(labels, groups, folds) == fold
    train, test = whole.take(~held), whole.take(held)
    require_classes(whole, train, data.class_names, f"Fold {fold}", "All of its images are related, so add others")
    unused = f" The {len(data.test.labels):,} images of its test set are not used." if len(data.test.labels) else ""
    note = f"Fold {fold} tests on {held.sum():,} of {len(held):,} images.{unused}"
    return dataclasses.replace(data, train=train, test=test, validation=None, notes=(*data.notes, note))


def assign_folds(labels: np.ndarray, groups: np.ndarray, folds: int) -> np.ndarray:
    """Return each image's fold. Groups stay whole: from the largest down, each goes where its classes are rarest."""
    members = by_class(np.unique(groups, return_inverse=True)[1])
    if len(members) < folds:
        raise UserError(f"data.folds is {folds}, but there are only {len(members)} subjects or unrelated images.")
    totals, assigned = np.bincount(labels), np.empty(len(labels), np.int32)
    shares, sizes = np.zeros((folds, len(totals))), np.zeros(folds)
    for group in sorted((members[i] for i in shuffled(len(members))), key=len, reverse=True):
        classes, counts = np.unique_counts(labels[group])
        fold = np.lexsort((sizes, shares[:, classes] @ counts))[0]
        assigned[group] = fold
        shares[fold, classes] += counts / totals[classes]
        sizes[fold] += len(group)
    return assigned
