"""Scores class by class, and those that stay honest when the classes are uneven."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

UNEVEN = 1.5
"""Classes are uneven if one has this many times the images of another."""


def class_scores(labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    """Return precision and recall by class. Either is None where it would divide by zero."""
    is_right = labels == predicted
    images, guesses, right = (np.bincount(x, minlength=len(names)) for x in (labels, predicted, labels[is_right]))
    confusions = collections.Counter(zip(labels[~is_right].tolist(), predicted[~is_right].tolist(), strict=True))
    usual = {label: f"{names[guess]} ({count:,})" for (label, guess), count in reversed(confusions.most_common())}
    return [
        {
            "name": name,
            "images": int(images[c]),
            "recall": right[c] / images[c] if images[c] else None,
            "precision": right[c] / guesses[c] if guesses[c] else None,
            "f1": 2 * right[c] / (images[c] + guesses[c]) if images[c] + guesses[c] else None,
            "mistaken_for": usual.get(c, ""),
        }
        for c, name in enumerate(names)
    ]


def balance(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the mean recall of the classes that are present, and the accuracy of always answering the commonest."""
    images = np.bincount(labels)
    right = np.bincount(labels[labels == predicted], minlength=len(images))
    return {
        "balanced_accuracy": float(np.mean(right[images > 0] / images[images > 0])),
        "majority_baseline": float(images.max() / len(labels)),
    }


def on_unrelated(labels: np.ndarray, predicted: np.ndarray, is_related: np.ndarray) -> dict[str, Any]:
    """Score the images that have no relative in training apart, if any of the others has one."""
    right = (labels == predicted)[~is_related]
    scores = {"unrelated_examples": len(right), "unrelated_accuracy": float(right.mean()) if len(right) else None}
    return scores if is_related.any() else {}


def is_uneven(*splits: np.ndarray) -> bool:
    """Return True if any split's labels have a class with 1.5 times the examples of another."""
    counts = (np.unique_counts(labels).counts for labels in splits if len(labels))
    return any(count.max() >= UNEVEN * count.min() for count in counts)
