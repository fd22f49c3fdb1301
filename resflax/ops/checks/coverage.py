"""Finds the operations in a traced function that no hand-derived rule covers."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

WIRING = {
    "add",
    "reshape",
    "squeeze",
    "convert_element_type",
    "copy",
    "transpose",
    "concatenate",
    "split",
    "slice",
    "pad",
}
"""These pass a gradient back with its values unchanged, to where they came from. So there is nothing to derive."""


def differentiated(function: Callable[[Any], jax.Array], params: Any) -> list[tuple[str, str]]:
    """List the primitive and the layer of each operation that a gradient passes on its way to `params`."""
    jaxpr = jax.make_jaxpr(function)(params).jaxpr
    return list(dict.fromkeys(on_gradient_path(jaxpr, [True] * len(jaxpr.invars), "")))


def on_gradient_path(jaxpr: Any, inputs_vary: list[bool], scope: str) -> Iterator[tuple[str, str]]:
    """Go forwards to find what depends on the parameters, and then backwards to find what the result depends on."""
    varying = {var for var, varies in zip(jaxpr.invars, inputs_vary, strict=True) if varies}

    def varies(var: Any) -> bool:
        return isinstance(var, core.Var) and var in varying

    for eqn in jaxpr.eqns:
        if eqn.primitive.name != "stop_gradient" and any(map(varies, eqn.invars)):
            varying.update(var for var in eqn.outvars if jnp.issubdtype(var.aval.dtype, jnp.floating))
    needed, path = set(filter(varies, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if needed.intersection(eqn.outvars):
            needed.update(filter(varies, eqn.invars))
            path.append(eqn)
    for eqn in reversed(path):
        where = "/".join(filter(None, [scope, str(eqn.source_info.name_stack)]))
        if eqn.primitive.name == "jit":
            yield from on_gradient_path(eqn.params["jaxpr"].jaxpr, list(map(varies, eqn.invars)), where)
        elif eqn.primitive.name.startswith("custom_jvp"):
            yield eqn.params["call_jaxpr"].jaxpr.debug_info.func_name, where
        elif eqn.primitive.name not in WIRING:
            yield eqn.primitive.name, where


def without_rule(
    manual: Callable[[Any], jax.Array], plain: Callable[[Any], jax.Array], params: Any
) -> dict[str, list[str]]:
    """Return, by operation, the layers where comparing `manual` with `plain` proves nothing.

    That is wherever autodiff is at work in `manual`, and wherever `plain` has a `custom_vjp` of its own.
    """
    found = [(op, where) for op, where in differentiated(manual, params) if not op.startswith("custom_vjp")]
    found += [("jax.custom_vjp", where) for op, where in differentiated(plain, params) if op.startswith("custom_vjp")]
    layers: dict[str, list[str]] = {}
    for op, where in found:
        layers.setdefault(op, []).append(where.removeprefix("Network/") or "the loss")
    return layers
