"""Training on the hard examples of each batch, as `train.hardest` asks.

Late in a run most examples are classified with ease, and their gradients are small. The state remembers how wrong the
network was about each example when it last trained on it, so choosing among them takes no extra forward pass.
"""

import jax
import jax.numpy as jnp

from resflax.ops.arrays import Features, PerExample, widen

SHARPNESS = 2.0
"""The power of an example's error that gives its chance."""


def errors_of(logits: Features, labels: PerExample) -> PerExample:
    """Return the probability that each example's logits give to the wrong classes."""
    is_wrong = jnp.arange(logits.shape[1])[None] != labels[:, None]
    return jnp.sum(jax.nn.softmax(widen(logits)), axis=1, where=is_wrong)


def choose(key: jax.Array, errors: PerExample, count: int) -> PerExample:
    """Draw `count` places without replacement, preferring those with large errors (Kool et al. 2019)."""
    return jax.lax.top_k(SHARPNESS * jnp.log(errors) + jax.random.gumbel(key, errors.shape), count)[1]
