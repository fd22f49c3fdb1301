"""Checks one op's hand-derived backward."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from resflax.errors import UserError, explain
from resflax.ops.arrays import is_float
from resflax.ops.checks.compare import TOLERANCE, Comparison, relative_errors
from resflax.ops.rules import Op


class Trial(NamedTuple):
    inputs: list[jax.Array]
    found: dict[str, Any]
    expected: dict[str, jax.Array]


def check_gradient(
    forward: Callable[..., jax.Array], backward: Callable[..., Any], *inputs: Any, **options: Any
) -> Comparison:
    """Compare `backward(dy, *inputs, **options)` with `jax.grad` of `forward(*inputs, **options)`.

    `backward` returns the gradient of each floating-point input. The check runs in float64 with a random `dy`, on the
    inputs and again with noise on them. It returns the table of errors, or raises `GradientMismatchError` with that
    table and the place and cause of the worst difference.
    """
    with jax.enable_x64(True):
        arrays = [jnp.asarray(x) for x in inputs]
        arrays = [x.astype(jnp.float64) if is_float(x) else x for x in arrays]
        places = {name: i for i, name in enumerate(input_names(forward, len(arrays))) if is_float(arrays[i])}
        if not places:
            raise UserError("No input is floating-point, so there is no gradient to check. Pass 1.0, not 1.")
        plain, random = functools.partial(forward, **options), np.random.default_rng(0)
        dy = jnp.asarray(random.standard_normal(jnp.shape(plain(*arrays))))

        def total(*xs: jax.Array) -> jax.Array:
            return jnp.sum(plain(*xs) * dy)

        def trial(xs: list[jax.Array]) -> Trial:
            try:
                expected = jax.grad(total, argnums=tuple(places.values()))(*xs)
            except jax.errors.JAXTypeError as error:
                raise UserError(
                    "JAX cannot differentiate the forward, so nothing can be compared. Write it with jax.numpy,"
                    f" and not NumPy or math. {explain(error)}"
                ) from error
            found = Op(forward, backward).gradients(dy, *xs, **options)
            return Trial(xs, {name: found[i] for name, i in places.items()}, dict(zip(places, expected, strict=True)))

        # Noise can take an input out of the forward's domain, and less of it may not.
        noisy = (trial([with_noise(x, size, random) if is_float(x) else x for x in arrays]) for size in (0.1, 1e-4))
        defined = (t for t in noisy if all(jnp.isfinite(gradient).all() for gradient in t.expected.values()))
        trials = [trial(arrays), *itertools.islice(defined, 1)]
        errors = [relative_errors(t.found, t.expected) for t in trials]
        worst = {name: float(np.max([column[name] for column in errors])) for name in places}
        comparison = Comparison({name: arrays[i].shape for name, i in places.items()}, {"error": worst})
        causes = []
        for name in comparison.mismatches:
            first = 0 if not errors[0][name] <= TOLERANCE else 1
            lead = "With noise on the inputs, whose own values hid this: " if first else ""
            causes.append(lead + cause_of(trials[first], name, places[name], total))
    comparison.require_match("".join(f"\n{line}" for line in [comparison, *causes]))
    return comparison


def with_noise(x: jax.Array, size: float, random: np.random.Generator) -> jax.Array:
    """Move each value a little, keeping its sign. Scales of one and biases of zero can hide a backward's slip."""
    noise = size * random.standard_normal(x.shape)
    return jnp.where(x == 0, np.abs(noise), x * np.exp(noise))


def cause_of(trial: Trial, name: str, place: int, total: Callable[..., jax.Array]) -> str:
    """Say where the gradient of the input `name` is most wrong, and whether the forward has a slope there at all."""
    found, expected, x = trial.found[name], trial.expected[name], trial.inputs[place]
    if np.shape(found) != x.shape:
        return f"The backward gives {name} a gradient of shape {np.shape(found)}, and {name} has shape {x.shape}."
    index = np.unravel_index(np.argmax(np.abs(np.subtract(found, expected))), x.shape)
    step = 1e-6 * max(abs(float(x[index])), 1)
    below, at, above = (
        float(total(*trial.inputs[:place], x.at[index].add(by), *trial.inputs[place + 1 :])) for by in (-step, 0, step)
    )
    left, right = (at - below) / step, (above - at) / step
    text = (
        f"At {name}{[*map(int, index)] if index else ''} = {x[index]:.6g}, the backward gives"
        f" {np.asarray(found)[index]:.6g} and jax.grad {expected[index]:.6g}."
    )
    if abs(left - right) > 1e-3 * max(abs(left), abs(right), 1):
        text += f" The forward has a kink there, with slopes of {left:.4g} and {right:.4g}. Check away from that point."
    return text


def input_names(forward: Callable[..., Any], count: int) -> list[str]:
    named = [p.name for p in inspect.signature(forward).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [named[i] if i < len(named) else f"input {i}" for i in range(count)]
