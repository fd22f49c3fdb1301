"""Says where and how an array is wrong, without saying what it should hold."""

from typing import Any

import numpy as np

TOLERANCE = 1e-4
"""As a share of the largest right value. It leaves room for an answer in float32."""


def fault_in(name: str, given: Any, right: np.ndarray) -> str | None:
    """Describe how `given` differs from `right`, or return None if it does not."""
    if given is None:
        return f"{name} is None. Is a `return` missing?"
    if not (hasattr(given, "shape") or isinstance(given, float)):
        return f"{name} is a {type(given).__name__}, and not an array."
    found = np.asarray(given, np.float64)
    if found.shape != right.shape:
        return f"{name} has shape {found.shape}, and must have shape {right.shape}."
    if not np.isfinite(found).all():
        return f"{name} is infinite or NaN {place_of(~np.isfinite(found))}. Look for an overflow, log(0) or 0 / 0."
    wrong = differs(found, right)
    return f"{name} is wrong {place_of(wrong)}.{pattern_of(found, right, wrong)}" if wrong.any() else None


def differs(found: np.ndarray, right: np.ndarray) -> np.ndarray:
    return ~(np.abs(found - right) <= TOLERANCE * np.abs(right).max())


def place_of(wrong: np.ndarray) -> str:
    if wrong.all():
        return "everywhere" if wrong.ndim else "here"
    text = f"in {wrong.sum()} of its {wrong.size} places, first at {np.argwhere(wrong)[0].tolist()}"
    for axis, length in enumerate(wrong.shape):
        indices = np.unique(np.nonzero(wrong)[axis]).tolist()
        text += (
            f", and only where index {axis} is {' or '.join(map(str, indices))}"
            if wrong.ndim > 1 and len(indices) <= min(length / 2, 4)
            else ""
        )
    return text


def pattern_of(found: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> str:
    """Name what the wrong values have in common, if anything, with a space in front."""
    if not found[wrong].any():
        return " It is zero there, and should not be."
    if not right[wrong].any():
        return " It should be zero there."
    if not differs(-found, right).any():
        return " Its sign is reversed."
    if found.size > 1 and not differs(np.sort(found, axis=None), np.sort(right, axis=None)).any():
        return " It has the right values, in the wrong places."
    factor = np.vdot(found, right) / np.vdot(right, right)
    if found.size > 1 and factor and not differs(found / factor, right).any():
        return f" It is too {'large' if abs(factor) > 1 else 'small'}, by the same factor throughout."
    if np.abs(found - right).max() < 0.05 * np.abs(right).max():
        return " It is close, so look for a small term or constant."
    return ""
