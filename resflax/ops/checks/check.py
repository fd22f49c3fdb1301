"""Checks one op's hand-derived backward."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from resflax.errors import UserError
from resflax.ops.arrays import is_float
from resflax.ops.checks.compare import Comparison, relative_errors
from resflax.ops.rules import Op


def check_gradient(
    forward: Callable[..., jax.Array], backward: Callable[..., Any], *inputs: Any, **options: Any
) -> Comparison:
    """Compare `backward(dy, *inputs, **options)` with `jax.grad` of `forward(*inputs, **options)`.

    `backward` returns the gradient of each floating-point input. The check runs in float64 with a random `dy`.
    It returns the table of errors, or raises `GradientMismatchError` with that table.
    """
    with jax.enable_x64(True):
        arrays = [jnp.asarray(x) for x in inputs]
        arrays = [x.astype(jnp.float64) if is_float(x) else x for x in arrays]
        names = {i: name for i, name in enumerate(input_names(forward, len(arrays))) if is_float(arrays[i])}
        if not names:
            raise UserError("No input is floating-point, so there is no gradient to check. Pass 1.0, not 1.")
        plain = functools.partial(forward, **options)
        dy = jnp.asarray(np.random.default_rng(0).standard_normal(jnp.shape(plain(*arrays))))
        expected = jax.grad(lambda *xs: jnp.sum(plain(*xs) * dy), argnums=tuple(names))(*arrays)
        found = Op(forward, backward).gradients(dy, *arrays, **options)
        errors = relative_errors(
            {n: found[i] for i, n in names.items()}, dict(zip(names.values(), expected, strict=True))
        )
    comparison = Comparison({name: arrays[i].shape for i, name in names.items()}, {"error": errors})
    comparison.require_match(f"\n{comparison}")
    return comparison


def input_names(forward: Callable[..., Any], count: int) -> list[str]:
    named = [p.name for p in inspect.signature(forward).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [named[i] if i < len(named) else f"input {i}" for i in range(count)]
