"""`resflax gradcheck`: compares a model's hand-derived gradients with `jax.grad`'s."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from resflax import hardware
from resflax.data.sources import shape_and_classes
from resflax.models.anatomy import list_layers
from resflax.models.build import build_network
from resflax.models.weights import by_name
from resflax.ops.checks.compare import TOLERANCE, Comparison, relative_errors
from resflax.ops.checks.coverage import without_rule
from resflax.ops.rules import Ops, select_ops
from resflax.runs.finetuning import Pretrained
from resflax.training.losses import build_loss
from resflax.training.step import forward

BATCH = 2


def main(config: ConfigDict) -> None:
    hardware.prepare_process()
    wanted = None
    if config.init_from:
        pretrained = Pretrained(config.init_from)
        config, wanted = pretrained.with_architecture(config), pretrained.wanted
    comparison, unproven = gradcheck(config, *shape_and_classes(config.data, wanted))
    print(f"Relative error against jax.grad in float64, for gradients=manual and gradients=auto:\n\n{comparison}\n")
    for op, layers in unproven.items():
        more = f" and {len(layers) - 3} more" if len(layers) > 3 else ""
        print(f"No hand-derived rule was checked for `{op}` in {', '.join(layers[:3])}{more}.")
    comparison.require_match()
    coverage = "" if unproven else " Every op has a hand-derived rule."
    print(f"All {len(comparison.shapes)} gradients agree within {TOLERANCE}.{coverage}")


def gradcheck(config: ConfigDict, shape: tuple[int, ...], classes: int) -> tuple[Comparison, dict[str, list[str]]]:
    """Compare the gradients of one training step on random images, and list what has no hand-derived rule."""
    network = build_network(config.model, classes, Ops(), jnp.float32)
    list_layers(network, shape, classes)  # For its refusal of a network that does not fit the data.
    random, key = np.random.default_rng(config.seed), jax.random.key(config.seed)
    images = jnp.asarray(random.integers(256, size=(BATCH, *shape), dtype=np.uint8))
    labels = jnp.asarray(random.integers(classes, size=BATCH))
    device = hardware.detect()
    variables = jax.device_get(device.jit_one_off(lambda key: network.init(key, images, train=False))(key))

    def perturbed(weight: np.ndarray) -> np.ndarray:
        """Scales of exactly one and biases of exactly zero would hide a backward that forgets them."""
        return weight + random.normal(0, 0.1 * (weight.std() or 1), weight.shape)

    def objective(gradients: str) -> Callable[[Any], jax.Array]:
        ops = select_ops(gradients, device.fastest)
        network, loss = build_network(config.model, classes, ops, jnp.float64), build_loss(config.loss, ops)
        train = not config.train.freeze
        return lambda p: loss(forward(network, {**variables, "params": p}, images, key, train)[0], labels)

    params = jax.tree.map(perturbed, variables["params"])
    with jax.enable_x64(True):
        expected, manual, auto = (
            by_name(jax.device_get(jax.jit(jax.grad(objective(gradients)))(params)))
            for gradients in ("autodiff", "manual", "auto")
        )
        unproven = without_rule(objective("manual"), objective("autodiff"), params)
    errors = {"manual": relative_errors(manual, expected), "auto": relative_errors(auto, expected)}
    return Comparison({name: gradient.shape for name, gradient in expected.items()}, errors), unproven
