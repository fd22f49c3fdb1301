"""How far apart two sets of gradients are."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from resflax.errors import GradientMismatchError

TOLERANCE = 1e-9
"""In float64, two correct derivations differ only by rounding, which stays far below this."""
FLOOR = 1e-4
"""A gradient this much smaller than the largest is judged on the scale of this share of the largest.

Some are zero but for rounding, such as that of a bias which batch normalisation then subtracts.
"""


def perturbed(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Add noise, since scales of exactly one and biases of zero would hide a mistake that forgets them."""
    return np.asarray(x + random.normal(0, 0.1 * (x.std() or 1), x.shape), x.dtype)


def relative_errors(found: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, float]:
    """Return each array's largest difference over its largest expected value. A wrong shape counts as infinite."""
    sizes = {name: float(np.abs(gradient).max(initial=0)) for name, gradient in expected.items()}
    floor = FLOOR * max(sizes.values()) or 1.0
    return {
        name: float(np.abs(np.subtract(found[name], gradient)).max(initial=0)) / max(sizes[name], floor)
        if np.shape(found[name]) == np.shape(gradient)
        else np.inf
        for name, gradient in expected.items()
    }


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Relative errors against `jax.grad`, by the rules used and then by the array differentiated. Print it."""

    shapes: Mapping[str, tuple[int, ...]]
    errors: Mapping[str, Mapping[str, float]]

    @property
    def mismatches(self) -> list[str]:
        # Written so that a NaN fails.
        return [name for name in self.shapes if not all(column[name] <= TOLERANCE for column in self.errors.values())]

    def require_match(self, detail: str = "") -> None:
        if wrong := self.mismatches:
            raise GradientMismatchError(
                f"{len(wrong)} of {len(self.shapes)} gradients differ from jax.grad by more than {TOLERANCE}.{detail}"
            )

    def __str__(self) -> str:
        wrong = self.mismatches
        rows = [["gradient of", "shape", *self.errors, ""]]
        for name, shape in self.shapes.items():
            errors = [f"{column[name]:.1e}" for column in self.errors.values()]
            rows.append([name, "x".join(map(str, shape)) or "scalar", *errors, "MISMATCH" if name in wrong else "ok"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    __repr__ = __str__
