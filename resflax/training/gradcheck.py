"""Compares a whole model's hand-derived gradients with `jax.grad`'s."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from resflax import hardware
from resflax.data.batch import Batch
from resflax.models.anatomy import init_variables, list_layers
from resflax.models.build import build_network
from resflax.models.weights import by_name
from resflax.ops.checks.compare import Comparison, relative_errors
from resflax.ops.checks.coverage import without_rule
from resflax.ops.rules import Ops, select_ops
from resflax.training.losses import build_loss
from resflax.training.objective import bind_apply, default_objective

BATCH = 2


def gradcheck(config: ConfigDict, shape: tuple[int, ...], classes: int) -> tuple[Comparison, dict[str, list[str]]]:
    """Compare the gradients of the model and its loss on random images, and list what has no hand-derived rule."""
    network = build_network(config.model, classes, Ops(), jnp.float32)
    list_layers(network, shape, classes)  # For its refusal of a network that does not fit the data.
    random, key = np.random.default_rng(config.seed), jax.random.key(config.seed)
    images = jnp.asarray(random.integers(256, size=(BATCH, *shape), dtype=np.uint8))
    labels = jnp.asarray(random.integers(classes, size=BATCH))
    device = hardware.detect()
    variables = jax.device_get(device.jit_one_off(lambda key: init_variables(network, key, images))(key))

    def perturbed(weight: np.ndarray) -> np.ndarray:
        """Add noise, since scales of exactly one and biases of zero would hide a backward that forgets them."""
        return weight + random.normal(0, 0.1 * (weight.std() or 1), weight.shape)

    def objective(gradients: str) -> Callable[[Any], jax.Array]:
        ops = select_ops(gradients, device.fastest)
        network, loss = build_network(config.model, classes, ops, jnp.float64), build_loss(config.loss, ops)
        apply = bind_apply(network, variables, frozen_statistics=bool(config.train.freeze))
        return lambda params: default_objective(apply, params, Batch(images, labels), key, loss)[0]

    params = jax.tree.map(perturbed, variables["params"])
    with jax.enable_x64(True):
        expected, manual, auto = (
            by_name(jax.device_get(jax.jit(jax.grad(objective(gradients)))(params)))
            for gradients in ("autodiff", "manual", "auto")
        )
        unproven = without_rule(objective("manual"), objective("autodiff"), params)
    errors = {"manual": relative_errors(manual, expected), "auto": relative_errors(auto, expected)}
    return Comparison({name: gradient.shape for name, gradient in expected.items()}, errors), unproven
