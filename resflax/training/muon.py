"""Muon (Jordan et al. 2024).

A gradient is dominated by a few directions. Muon treats a layer's filters as a matrix and sets all the singular values
of its momentum to about one, so that the rare directions move as fast as the common ones.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonDimensionNumbers, scale_by_muon

COEFFICIENTS = 3.4445, -4.775, 2.0315
"""Of Jordan's polynomial p, which is steep at zero and only roughly one elsewhere."""


def muon(learning_rate: jax.Array | float, momentum: float | None, steps: int = 3) -> optax.GradientTransformation:
    """Muon for filters, with `steps` Newton-Schulz iterations, and Nesterov SGD for every other parameter."""
    return beside_sgd(orthogonal_momentum(momentum, steps), learning_rate, momentum)


def muon_by_gram(
    learning_rate: jax.Array | float, momentum: float | None, steps: int = 3
) -> optax.GradientTransformation:
    """The same optimiser with half the arithmetic, in more and smaller products."""
    direction = orthogonal_momentum(momentum, steps=0)  # This only scales the momentum to a norm of one.

    def update(grads: optax.Updates, state: Any, params: optax.Params | None = None) -> Any:
        updates, state = direction.update(grads, state, params)
        return jax.tree.map(lambda w: newton_schulz(w.reshape(-1, w.shape[-1]), steps).reshape(w.shape), updates), state

    return beside_sgd(optax.GradientTransformation(direction.init, update), learning_rate, momentum)


def orthogonal_momentum(momentum: float | None, steps: int) -> optax.GradientTransformation:
    as_matrix = MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    orthogonal = scale_by_muon(
        ns_steps=steps,
        beta=momentum or 0.0,
        weight_dimension_numbers=lambda filters: jax.tree.map(lambda _: as_matrix, filters),
    )
    return unrolled(orthogonal)


def beside_sgd(
    for_filters: optax.GradientTransformation, learning_rate: jax.Array | float, momentum: float | None
) -> optax.GradientTransformation:
    return optax.partition(
        {
            "filters": optax.chain(for_filters, optax.scale_by_learning_rate(learning_rate), from_unit_filters()),
            "others": optax.sgd(learning_rate, momentum, nesterov=True),
        },
        lambda params: jax.tree.map(lambda weight: "filters" if weight.ndim == 4 else "others", params),
    )


def newton_schulz(x: jax.Array, steps: int) -> jax.Array:
    """Take the singular values of a matrix of norm one towards one, by `steps` turns of X <- X p(X^T X).

    A layer's filters make a tall matrix. So this works on the small X^T X, and multiplies X once by the product of
    several turns' factors. That squares the effect of rounding, so it starts again from X after every third turn.
    """
    if x.shape[0] < x.shape[1]:
        return newton_schulz(x.T, steps).T
    a, b, c = COEFFICIENTS
    for done in range(0, steps, 3):
        gram, factors = x.T @ x, []
        for _ in range(min(steps - done, 3)):
            factors.append(a * jnp.eye(len(gram), dtype=x.dtype) + b * gram + c * (gram @ gram))
            gram = factors[-1] @ gram @ factors[-1]
        x = x @ functools.reduce(jnp.matmul, factors)
    return x


def muon_with_adam(
    learning_rate: jax.Array | float, momentum: float | None, weight_decay: float = 0.0, steps: int = 5
) -> optax.GradientTransformation:
    """Muon for the hidden layers of a network whose weights' lengths matter, and AdamW for every other parameter.

    Its steps are scaled to the size of AdamW's, so the two share a rate and a decay (Liu et al. 2025).
    """

    def as_matrix(path: Any, weight: jax.Array) -> MuonDimensionNumbers | None:
        name, axes = jax.tree_util.keystr(path), weight.ndim
        is_hidden = axes in (2, 4) and weight.shape[-2] > 1 and not any(end in name for end in ("stem", "head"))
        return MuonDimensionNumbers(tuple(range(axes - 1)), axes - 1) if is_hidden else None

    both = optax.contrib.muon(
        learning_rate,
        ns_steps=steps,
        beta=momentum or 0.0,
        weight_decay=weight_decay,
        adam_weight_decay=weight_decay,
        muon_weight_dimension_numbers=lambda params: jax.tree.map_with_path(as_matrix, params),
        consistent_rms=0.2,
    )
    return unrolled(both)


def unrolled(transformation: optax.GradientTransformation) -> optax.GradientTransformation:
    """Trace the Newton-Schulz iterations one by one. As a compiled loop, they would split a GPU's CUDA graph."""

    def update(updates: optax.Updates, state: optax.OptState, params: optax.Params | None = None) -> Any:
        with jax.disable_jit():
            return transformation.update(updates, state, params)

    return optax.GradientTransformation(transformation.init, update)


def from_unit_filters() -> optax.GradientTransformation:
    """Rescale each layer before its step, so that its filters have length one on average.

    Normalisation ignores their length, so this makes the rate the share by which they turn, and replaces weight decay.
    """

    def rescaled(update: jax.Array, w: jax.Array) -> jax.Array:
        length = jnp.sqrt(jnp.sum(w * w)) / math.sqrt(w.shape[-1])
        return update + w / jnp.where(length > 0, length, 1) - w

    return optax.stateless_with_tree_map(rescaled)  # type: ignore[arg-type]
