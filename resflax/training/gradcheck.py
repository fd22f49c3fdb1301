"""Compares a whole model's hand-derived gradients with `jax.grad`'s."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from resflax import hardware
from resflax.config.loading import changed
from resflax.data.batch import Batch
from resflax.data.dataset import Dataset, Split
from resflax.models.anatomy import init_variables, list_layers
from resflax.models.build import build_network
from resflax.models.weights import by_name
from resflax.ops.checks.compare import Comparison, perturbed, relative_errors
from resflax.ops.checks.coverage import without_rule
from resflax.ops.rules import Ops, select_ops
from resflax.runtime.threads import CORES, ahead
from resflax.training.crosscheck import disagreements
from resflax.training.losses import build_loss
from resflax.training.objective import bind_apply, default_objective
from resflax.training.task import make_task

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

    def objective(gradients: str) -> Callable[[Any], jax.Array]:
        ops = select_ops(gradients, device.fastest)
        network, loss = build_network(config.model, classes, ops, jnp.float64), build_loss(config.loss, ops)
        apply = bind_apply(network, variables, frozen_statistics=bool(config.train.freeze))
        return lambda params: default_objective(apply, params, Batch(images, labels), key, loss)[0]

    params = jax.tree.map(lambda weights: perturbed(weights.astype(np.float64), random), variables["params"])
    with jax.enable_x64(True):
        lowered = (jax.jit(jax.grad(objective(mode))).lower(params) for mode in ("autodiff", "manual", "auto"))
        programs = ahead(lambda each: each.compile(), lowered, CORES)
        expected, manual, auto = (by_name(jax.device_get(program(params))) for program in programs)
        unproven = without_rule(objective("manual"), objective("autodiff"), params)
    errors = {"manual": relative_errors(manual, expected), "auto": relative_errors(auto, expected)}
    return Comparison({name: gradient.shape for name, gradient in expected.items()}, errors), unproven


def check_real_step(config: ConfigDict, shape: tuple[int, ...], classes: int) -> tuple[str, list[str]]:
    """Compare the step that `train` compiles with autodiff under the plain compiler, on one batch of random images.

    Return the precision, and the parts of the state in which the two differ.
    """
    random, size = np.random.default_rng(config.seed), config.train.batch_size
    split = Split(random.integers(256, size=(size, *shape), dtype=np.uint8), np.arange(size, dtype=np.int32) % classes)
    data = Dataset(split, split, tuple(map(str, range(classes))))
    config = changed(config, {"train.patience": None, "loss.class_weights": None})  # These need the real data.
    task = make_task(config, data)
    precision = jnp.dtype(task.hardware.dtype).name
    plain = hardware.detect(precision, allow_onednn=False)
    return precision, disagreements(task, make_task(changed(config, {"gradients": "autodiff"}), data, device=plain))
