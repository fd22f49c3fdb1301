"""The objective: the function of the parameters that a step differentiates."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.core import DenyList
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.data.batch import Batch, Mixed, as_probabilities
from resflax.errors import UserError
from resflax.models.network import Network, Variables, logits_in
from resflax.ops.arrays import Features, Images, widen
from resflax.training.losses import Loss
from resflax.training.state import TrainState

Apply = Callable[..., tuple[Any, Variables]]
"""`apply(params, images, key, train=True)`, which returns the model's outputs and its new state."""
RESERVED = ("loss", "accuracy", "seconds", "learning_rate", "grad_norm")
"""The names of the metrics that every run logs."""


class Aux(NamedTuple):
    """What an objective returns beside its loss."""

    logits: Features
    """The training accuracy is taken from these."""
    model_state: Variables
    """The state from one call of `apply`. Its running statistics are the ones that are kept."""
    metrics: Mapping[str, Any] = MappingProxyType({})
    """Numbers to log. An array is logged as its mean."""


Objective = Callable[[Apply, optax.Params, Batch, jax.Array, TrainState], tuple[jax.Array, Aux]]
"""An objective as a step calls it, with `apply`, the parameters, the batch, a key and the state."""


def default_objective(
    apply: Apply, params: optax.Params, batch: Batch, key: jax.Array, loss: Loss
) -> tuple[jax.Array, Aux]:
    outputs, model_state = apply(params, batch.images, key)
    logits = logits_in(outputs)
    return loss(logits, batch.labels), Aux(logits, model_state, metrics={})


def bind_apply(network: Network, variables: Variables, frozen_statistics: bool = False) -> Apply:
    """Return the `apply` that an objective receives. Each of its calls starts from the statistics in `variables`."""

    def apply(params: optax.Params, images: Images, key: jax.Array, train: bool = True) -> tuple[Any, Variables]:
        outputs, model_state = network.apply(
            {**variables, "params": params},
            images,
            train=train and not frozen_statistics,
            rngs={"dropout": key},
            mutable=DenyList("params"),
        )
        return outputs, dict(model_state)

    return apply


def build_objective(train: ConfigDict, offered: Mapping[str, Any]) -> Objective:
    """Build `train.objective`. The user's own receives those of the `offered` arguments that it declares."""
    if train.objective is None:
        return lambda apply, params, batch, key, state: default_objective(apply, params, batch, key, offered["loss"])
    function, classes = user_code.resolve(train.objective), offered["num_classes"]
    later = user_code.declared(function, {"step": 0, "average": None})
    if "average" in later and not train.average:
        raise UserError(f"{user_code.name_of(train.objective)} takes `average`. Set train.average, such as to 0.99.")
    own = user_code.configure(function, offered, train.options, "apply", "params", "batch", "key", **later)

    def objective(apply: Apply, params: optax.Params, batch: Batch, key: jax.Array, state: TrainState) -> Any:
        labels = as_probabilities(batch.labels, classes) if isinstance(batch.labels, Mixed) else batch.labels
        batch = Batch(widen(batch.images), labels, batch.indices)
        of_state = {"step": state.step, "average": state.eval_variables["params"]}
        result = own(apply, params, batch, key, **{name: of_state[name] for name in later})
        return checked_result(result, user_code.name_of(train.objective), (len(labels), classes))

    return objective


def checked_result(result: Any, name: str, logits_shape: tuple[int, int]) -> tuple[jax.Array, Aux]:
    """Return what the user's objective returned, with each metric as one float32, or say what is wrong with it."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Aux)):
        raise UserError(f"{name} must return `loss, resflax.Aux(logits, model_state, metrics)`.")
    loss, (logits, model_state, metrics) = result
    if jnp.shape(loss) != ():
        raise UserError(f"{name} returns a loss of shape {jnp.shape(loss)}, and not one number. Take its mean.")
    if (shape := getattr(logits, "shape", None)) != logits_shape:
        raise UserError(f"{name} returns logits of shape {shape} in its Aux, where the batch needs {logits_shape}.")
    if not isinstance(model_state, Mapping):
        raise UserError(f"{name} must return the state that `apply` gave it as the `model_state` of its Aux.")
    for metric in metrics or {}:
        if metric in RESERVED or not isinstance(metric, str):
            raise UserError(
                f"{name} has a metric named {metric!r}. Name it with text other than {', '.join(RESERVED)}."
            )
    means = {metric: jnp.mean(jnp.asarray(value, jnp.float32)) for metric, value in (metrics or {}).items()}
    return loss, Aux(logits, dict(model_state), means)
