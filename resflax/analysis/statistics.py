"""Means over seeds, and whether two of them differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special  # Its `stats` takes a second to import.

CONFIDENCE = 0.95


def describe(values: Sequence[float]) -> dict[str, float | None]:
    """Return the mean and the sample standard deviation, or None where there are too few values."""
    return {
        "mean": float(np.mean(values)) if values else None,
        "std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
    }


def t_interval(values: Sequence[float]) -> list[float]:
    """Return Student's 95% interval for the mean of two or more values."""
    mean, standard_error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    half = special.stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * standard_error
    return [float(mean - half), float(mean + half)]


def paired_difference(variant: Mapping[int, float], baseline: Mapping[int, float]) -> dict[str, Any]:
    """Return the mean of `variant` less `baseline` and its 95% paired t-interval, over the seeds that both have.

    One seed gives both runs the same batches, and the same initial weights in the layers that they share. Pairing
    takes out whatever luck comes from those.
    """
    differences = [variant[seed] - baseline[seed] for seed in variant if seed in baseline]
    mean, interval = describe(differences)["mean"], None
    # Accuracy moves in whole images, so a few seeds can differ by the same amount. That does not make it certain.
    if mean is not None and len(differences) > 1 and (np.ptp(differences) > 1e-12 or mean == 0):
        interval = t_interval(differences)
    return {"pairs": len(differences), "mean": mean, "interval": interval, "verdict": verdict(interval)}


def verdict(interval: list[float] | None) -> str:
    if interval is None:
        return "too few seeds to tell"
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "cannot be told from noise"


def paired_by_image(right: np.ndarray, baseline_right: np.ndarray) -> dict[str, Any]:
    """Compare two models by which of the same images each gets right, with McNemar's exact test.

    Only the images on which they disagree tell them apart. If neither were better, each would be a coin's toss.
    """
    gained, lost = int(np.sum(right & ~baseline_right)), int(np.sum(baseline_right & ~right))
    p_value = min(2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5)), 1.0)
    found = "cannot be told from noise" if p_value >= 1 - CONFIDENCE else "better" if gained > lost else "worse"
    return {"mean": (gained - lost) / len(right), "gained": gained, "lost": lost, "p_value": p_value, "verdict": found}
