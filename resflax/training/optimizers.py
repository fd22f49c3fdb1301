"""Optax optimisers, built from a config's `optimizer` section."""

import fnmatch
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.config.settings import GROUP, WITH_MOMENTUM
from resflax.errors import UserError
from resflax.models.weights import by_name, shaped_like
from resflax.training.muon import muon

OptimizerAt = Callable[[jax.Array | float], optax.GradientTransformation]
"""Makes the optimiser for one step from that step's rate. The rate is data, so changing it compiles nothing."""
BUILT_IN: dict[str, Callable[..., Any]] = {"sgd": optax.sgd, "adam": optax.adam, "adamw": optax.adamw, "muon": muon}
REST = ""
"""The group of the parameters that no pattern matches."""
FROZEN = "frozen"


def build_optimizer(optimizer: ConfigDict, only: str = "") -> OptimizerAt:
    """Each of `optimizer.groups` gets an optimiser of its own, with the section's settings where it gives none.

    If `only` names a layer, all the others are frozen.
    """
    main = {key: optimizer.get(key, default) for key, (default, _) in GROUP.items()}
    if not (optimizer.groups or only):
        return single_optimizer(main)
    makers = {REST: single_optimizer(main)}
    for pattern, group in optimizer.groups.items():
        # One optimiser's options mean nothing to another.
        inherited = main if group.get("name", main["name"]) == main["name"] else main | {"options": {}}
        makers[pattern] = single_optimizer(inherited | group)
    if only:
        makers[FROZEN] = single_optimizer(main | {"rate_scale": 0})

    def labels(params: optax.Params) -> Any:
        groups = groups_of(by_name(params), optimizer.groups)
        return shaped_like(
            params, groups | {name: FROZEN for name in groups if only and name.rpartition(".")[0] != only}
        )

    return lambda rate: optax.partition({pattern: make(rate) for pattern, make in makers.items()}, labels)


def single_optimizer(settings: Mapping[str, Any]) -> OptimizerAt:
    if settings["rate_scale"] == 0:
        return lambda rate: optax.set_to_zero()  # The compiler then drops the work of finding these gradients.
    name, decay = settings["name"], settings["weight_decay"]
    factory = BUILT_IN.get(name) or user_code.resolve(name)
    offered = {"weight_decay": decay} | ({"momentum": settings["momentum"] or None} if name in WITH_MOMENTUM else {})
    make = user_code.configure(factory, offered, settings["options"], learning_rate=1.0)

    def at(rate: jax.Array | float) -> optax.GradientTransformation:
        optimizer = make(learning_rate=rate * settings["rate_scale"])
        if decay and not user_code.takes(factory, "weight_decay"):
            # An optimiser with no decay of its own gets the classic kind, added to the gradient.
            return optax.chain(optax.add_decayed_weights(decay), optimizer)
        return optimizer

    return at


def groups_of(names: Collection[str], patterns: Collection[str]) -> dict[str, str]:
    """The pattern that each parameter belongs to: the longest that matches its name."""
    groups = dict.fromkeys(names, REST)
    for pattern in sorted(patterns, key=len):
        matched = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matched:
            examples = ", ".join([*names][:2] + [*names][-1:])
            raise UserError(f"optimizer.groups: {pattern} matches no parameter. They have names such as {examples}.")
        groups |= dict.fromkeys(matched, pattern)
    return groups


def require_rate_outside_state(state: optax.OptState) -> None:
    if optax.tree_utils.tree_get_all_with_path(state, "hyperparams"):
        raise UserError("optax.inject_hyperparams would freeze the rate. Leave it out: each step passes its own rate.")
