"""How far a score on a few images can be trusted. It needs no SciPy, which is slow to import."""

import math

Z = 1.959964
"""The standard deviations that hold 95% of a normal distribution."""
FEW = 1000
"""A score on fewer images than this is printed with its interval."""


def wilson_interval(accuracy: float, examples: int) -> list[float]:
    """Return Wilson's 95% interval for a share of right answers. Unlike the usual one, it holds near 0 and 1."""
    spread = Z**2 / examples
    centre = (accuracy + spread / 2) / (1 + spread)
    half = Z * math.sqrt(accuracy * (1 - accuracy) / examples + spread / examples / 4) / (1 + spread)
    return [max(centre - half, 0), min(centre + half, 1)]
