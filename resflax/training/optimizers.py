"""Optax optimisers, built from a config's `optimizer` section."""

import fnmatch
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.config.settings import GROUP, has_momentum
from resflax.errors import UserError
from resflax.models.weights import by_name, shaped_like
from resflax.training.muon import muon, muon_by_gram, muon_with_adam

OptimizerAt = Callable[..., optax.GradientTransformation]
"""Makes the optimiser for one step from that step's rate and, optionally, the rates of the groups that end early.

The rates are data, so changing them compiles nothing.
"""
BUILT_IN: dict[str, Callable[..., Any]] = {"sgd": optax.sgd, "adam": optax.adam, "adamw": optax.adamw, "muon": muon}
REST = ""
"""The group of the parameters that no pattern matches."""
FROZEN = "frozen"


def build_optimizer(
    optimizer: ConfigDict, only: str = "", scale_free: bool = True, by_gram: bool = False
) -> OptimizerAt:
    """Build the optimiser that a config's `optimizer` section describes.

    Each of `optimizer.groups` gets an optimiser of its own, with the section's settings where it gives none.
    If `only` names a layer, all the others are frozen. `scale_free` chooses between the two forms of Muon,
    and `by_gram` how the first of those is computed.
    """
    main = {key: optimizer.get(key, setting.default) for key, setting in GROUP.items()}
    form = (muon_by_gram if by_gram else muon) if scale_free else muon_with_adam
    single = functools.partial(single_optimizer, built_in=BUILT_IN | {"muon": form})
    if not (optimizer.groups or only):
        whole = single(main)
        return lambda rate, early=None: whole(rate)
    makers = {REST: single(main)}
    for pattern, group in optimizer.groups.items():
        # One optimiser's options mean nothing to another.
        inherited = main if group.get("name", main["name"]) == main["name"] else main | {"options": {}}
        makers[pattern] = single(inherited | group)
    if only:
        makers[FROZEN] = single(main | {"rate_scale": 0})

    def labels(params: optax.Params) -> Any:
        return shaped_like(params, groups_of(by_name(params), optimizer.groups, only))

    def at(rate: jax.Array | float, early: Mapping[str, jax.Array] | None = None) -> optax.GradientTransformation:
        groups = {pattern: make(rate) for pattern, make in makers.items()}
        groups |= {pattern: still_at_zero(makers[pattern](own), own) for pattern, own in (early or {}).items()}
        return optax.partition(groups, labels, mask_compatible_extra_args=True)

    return at


def single_optimizer(settings: Mapping[str, Any], built_in: Mapping[str, Callable[..., Any]]) -> OptimizerAt:
    if settings["rate_scale"] == 0:
        return lambda rate: optax.set_to_zero()  # The compiler then drops the work of finding these gradients.
    name, decay = settings["name"], settings["weight_decay"]
    factory = user_code.resolve(name) if user_code.is_code(name) else built_in[name]
    offered = {"weight_decay": decay} | ({"momentum": settings["momentum"] or None} if has_momentum(name) else {})
    # Optax's `polyak_sgd` has another name for its first argument.
    rate_name = "max_learning_rate" if user_code.takes(factory, "max_learning_rate") else "learning_rate"
    make = user_code.configure(factory, offered, settings["options"], **{rate_name: 1.0})

    def at(rate: jax.Array | float) -> optax.GradientTransformation:
        optimizer = make(**{rate_name: rate * settings["rate_scale"]})
        if decay and not user_code.takes(factory, "weight_decay"):
            # An optimiser with no decay of its own gets the classic kind, added to the gradient.
            return optax.chain(optax.add_decayed_weights(decay), optimizer)
        return optimizer

    return at


def still_at_zero(optimizer: optax.GradientTransformation, rate: jax.Array) -> optax.GradientTransformation:
    """Leave the weights exactly as they are at a `rate` of zero. Muon, for one, would go on rescaling them."""

    def masked(grads: optax.Updates, state: optax.OptState, params: Any = None, **extra: Any) -> Any:
        updates, state = update(optimizer, grads, state, params, **extra)
        return jax.tree.map(lambda change: jnp.where(rate == 0, 0, change), updates), state

    return optax.GradientTransformationExtraArgs(optimizer.init, masked)


def is_scale_free(model: ConfigDict) -> bool:
    """Return False for the built-in models in which no normalisation undoes the length of each layer's filters."""
    return model.name not in ("convnext", "vit") and model.normalization != "none"


def is_elementwise(optimizer: ConfigDict) -> bool:
    """Return True if the optimiser is known to treat every number alike, whichever array it lies in."""
    return optimizer.name in ("sgd", "adam", "adamw") and not optimizer.groups


def groups_of(names: Collection[str], patterns: Collection[str], only: str) -> dict[str, str]:
    """Return each parameter's group: the longest pattern that matches its name, or `FROZEN` outside `only`."""
    groups = dict.fromkeys(names, REST)
    for pattern in sorted(patterns, key=len):
        matched = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matched:
            examples = ", ".join([*names][:2] + [*names][-1:])
            raise UserError(f"optimizer.groups: {pattern} matches no parameter. They have names such as {examples}.")
        groups |= dict.fromkeys(matched, pattern)
    return groups | {name: FROZEN for name in names if only and name.rpartition(".")[0] != only}


def frozen_among(names: Collection[str], optimizer: ConfigDict, only: str, ended: Collection[str]) -> set[str]:
    """Return the names of the parameters that do not train, once the `ended` groups have stopped."""
    frozen = {FROZEN, *ended, *(pattern for pattern, group in optimizer.groups.items() if group.get("rate_scale") == 0)}
    return {name for name, group in groups_of(names, optimizer.groups, only).items() if group in frozen}


def extra_arguments(
    loss_of: Callable[[optax.Params], jax.Array], params: optax.Params, loss: jax.Array, grads: optax.Updates
) -> dict[str, Any]:
    """Return what optimisers such as SAM, Polyak's and L-BFGS ask for beside the gradients, under Optax's names."""

    def value_fn(some: optax.Params) -> jax.Array:
        # The optimiser of a parameter group sees placeholders for the other groups' parameters.
        def is_placeholder(leaf: Any) -> bool:
            return isinstance(leaf, optax.MaskedNode)

        whole = jax.tree.map(lambda new, old: old if is_placeholder(new) else new, some, params, is_leaf=is_placeholder)
        return loss_of(whole)

    def grad_fn(some: optax.Params, _: Any = None) -> optax.Updates:
        return jax.grad(value_fn)(some)

    return dict(value=loss, grad=grads, value_fn=value_fn, obj_fn=value_fn, grad_fn=grad_fn)


def update(
    optimizer: optax.GradientTransformation, grads: optax.Updates, state: optax.OptState, params: Any, **extra: Any
) -> tuple[optax.Updates, optax.OptState]:
    """Call `optimizer.update` with those of the `extra` arguments that it accepts.

    Optax's SAM and line searches refuse any but their own, and a chain hides their signatures. So this asks by trying.
    """
    try:
        return optax.with_extra_args_support(optimizer).update(grads, state, params, **extra)
    except TypeError as error:
        accepted = {name: value for name, value in extra.items() if f"'{name}'" not in str(error)}
        if "unexpected keyword argument" not in str(error).lower() or len(accepted) == len(extra):
            raise
    return update(optimizer, grads, state, params, **accepted)


def require_rate_outside_state(state: optax.OptState) -> None:
    if optax.tree_utils.tree_get_all_with_path(state, "hyperparams"):
        raise UserError("optax.inject_hyperparams would freeze the rate. Leave it out: each step passes its own rate.")
