"""Adversarial training (Madry et al., 2018): train on the images that an attacker would choose.

python examples/adversarial.py
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import resflax

BUDGET = 25.0
"""How far the attacker may move each pixel, out of 255."""


def attack(logits_of: Callable, images: jax.Array, labels: Any, budget: float, steps: int) -> jax.Array:
    """Return nearby images with a high loss, found by projected gradient descent (PGD)."""
    gradient = jax.grad(lambda x: optax.softmax_cross_entropy_with_integer_labels(logits_of(x), labels).sum())
    low, high, attacked = jnp.maximum(images - budget, 0), jnp.minimum(images + budget, 255), images
    for _ in range(steps):
        attacked = jnp.clip(attacked + 1.5 * budget / steps * jnp.sign(gradient(attacked)), low, high)
    return jax.lax.stop_gradient(attacked)


def adversarial(
    apply: Callable, params: Any, batch: resflax.Batch, key: jax.Array, loss: Callable, budget: float = BUDGET
) -> tuple:
    images = attack(lambda x: apply(params, x, key)[0], batch.images, batch.labels, budget, steps=2)
    logits, model_state = apply(params, images, key)
    return loss(logits, batch.labels), resflax.Aux(logits, model_state)


def accuracy_under_attack(workdir: str, images: Any, labels: Any, budget: float = BUDGET) -> float:
    classifier = resflax.load(workdir)
    logits_of = jax.jit(lambda x: classifier.network.apply(classifier.variables, x, train=False))
    attacked = attack(logits_of, jnp.float32(images), labels, budget, steps=10)
    return float(jnp.mean(logits_of(attacked).argmax(axis=1) == labels))


if __name__ == "__main__":
    config = resflax.get_config("quickstart")
    images, labels = resflax.build_task(config).data.test
    for config.name, config.train.objective in (("plain", None), ("adversarial", adversarial)):
        result = resflax.train(config)
        attacked = accuracy_under_attack(result.workdir, images[:1000], labels[:1000])
        print(f"{config.name}: {result.summary['test_accuracy']:.1%} on clean images, {attacked:.1%} under attack")
