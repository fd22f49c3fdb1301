"""Holds images out, for testing or validation, with each group of related images on one side."""

import math

import numpy as np

HELD_OUT, FEWEST_HELD, MOST_HELD = 0.2, 0.1, 0.3


def held_for_test(labels: np.ndarray, digests: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the images to test on: those whose `groups` lie in the lowest fifth of the range of 64-bit numbers.

    So an image's side depends on its own group alone. Only where chance would give a class too few test images, or too
    many, does the line move.
    """
    sized = []
    for members in by_class(labels):
        distinct = members[np.unique(digests[members], return_index=True)[1]]
        sized.append(np.unique(groups[distinct], return_counts=True))
    too_large = np.concatenate([keys[sizes > max(MOST_HELD * sizes.sum(), 1)] for keys, sizes in sized])
    held = []
    for keys, sizes in sized:
        fits = ~np.isin(keys, too_large)
        # With only a few large groups, one of those is a better test than the odd image that belongs to none.
        fits |= sizes[fits].sum() < FEWEST_HELD * sizes.sum() and sizes < sizes.sum() / 2 + 1
        candidates, so_far = keys[fits], np.cumsum(sizes[fits])
        fewest = np.searchsorted(so_far, math.ceil(FEWEST_HELD * sizes.sum())) + 1
        most = max(np.searchsorted(so_far, math.floor(MOST_HELD * sizes.sum()), "right"), 1)
        count = max(np.sum(candidates < np.uint64(HELD_OUT * 2**64)), fewest)
        held.append(candidates[: min(count, most, len(keys) - 1)])
    chosen = np.unique(np.concatenate(held))
    for keys, sizes in sized:  # Other classes may have chosen all the groups that they share with this one.
        if len(keys) > 1 and np.isin(keys, chosen).all():
            chosen = chosen[chosen != keys[sizes.argmax()]]
    return np.isin(groups, chosen)


def evenly_picked(labels: np.ndarray, size: int) -> np.ndarray:
    """Mark `size` examples at random, with the classes in proportion. The choice is the same for every seed."""
    order = shuffled(len(labels))
    order, size = order[np.argsort(labels[order], kind="stable")], min(size, len(labels))
    picked = np.zeros(len(labels), bool)
    picked[order[(2 * np.arange(size) + 1) * len(labels) // (2 * size)]] = True
    return picked


def held_for_validation(labels: np.ndarray, size: int, groups: np.ndarray) -> np.ndarray:
    """Mark whole groups that come as near as they can to `size` examples, with the classes in proportion."""
    picked, order = evenly_picked(labels, size), shuffled(len(labels))
    room, left = np.bincount(labels, picked), np.bincount(labels)
    members = by_class(np.unique(groups, return_inverse=True)[1])
    held, rank = np.zeros(len(labels), bool), np.argsort(order)
    # Groups whose first image was picked come first, so images with no relatives keep their side.
    members.sort(key=lambda group: (not picked[group[0]], rank[group[0]]))
    for must_fit in (True, False):  # If every group is too large, the second round takes the first that it can.
        for group in members if must_fit or not held.any() else ():
            classes, counts = np.unique_counts(labels[group])
            is_nearer = np.abs(room[classes] - counts).sum() < np.abs(room[classes]).sum()
            if (is_nearer if must_fit else room[classes].max() > 0) and (
                len(group) == 1 or (counts < left[classes]).all()
            ):
                held[group] = True
                room[classes] -= counts
                left[classes] -= counts
            if room.max() <= 0:
                break
    return held


def shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)  # Its stream is frozen across NumPy versions.


def by_class(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each label that occurs."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
