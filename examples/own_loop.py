"""A loop of your own: gradual magnitude pruning (Zhu and Gupta, 2017), which changes the weights between steps.

python examples/own_loop.py
"""

from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import resflax


@jax.jit
def prune(params: Any, sparsity: float) -> Any:
    """Zero the smallest share of each convolution's weights."""

    def pruned(weights: jax.Array) -> jax.Array:
        return jnp.where(jnp.abs(weights) < jnp.quantile(jnp.abs(weights), sparsity), 0, weights)

    return jax.tree.map(lambda weights: pruned(weights) if weights.ndim == 4 else weights, params)


def train_sparse(config: ConfigDict, final_sparsity: float = 0.7) -> Any:
    task = resflax.build_task(config)
    state = resflax.init_state(task)
    for epoch in range(config.train.epochs):
        for batch in resflax.batches(task, epoch):
            state, metrics = resflax.train_step(task, state, batch)
            sparsity = final_sparsity * (1 - (1 - int(state.step) / task.total_steps) ** 3)
            state = state._replace(variables=state.variables | {"params": prune(state.params, sparsity)})
        print(f"epoch {epoch + 1}: sparsity {sparsity:.0%}, last loss {metrics['loss']:.3f}")
    classifier = resflax.to_classifier(task, state.variables)
    print(f"test accuracy {classifier.evaluate(*task.data.test)['accuracy']:.2%}")
    return classifier


if __name__ == "__main__":
    train_sparse(resflax.get_config("quickstart")).export("sparse.safetensors")
