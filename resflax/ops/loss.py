"""Softmax cross-entropy with label smoothing."""

import jax
import jax.numpy as jnp

from resflax.ops.arrays import Features, PerExample


def log_softmax(logits: Features) -> Features:
    # Subtracting a constant from a row changes nothing, and subtracting its maximum keeps `exp` from overflowing.
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - jnp.log(jnp.exp(shifted).sum(axis=-1, keepdims=True))


def targets(logits: Features, labels: PerExample, smoothing: float) -> Features:
    """One-hot rows, with a share `smoothing` of each spread evenly over all the classes."""
    classes = logits.shape[-1]
    return (1 - smoothing) * jax.nn.one_hot(labels, classes, dtype=logits.dtype) + smoothing / classes


def cross_entropy(logits: Features, labels: PerExample, *, smoothing: float = 0.0) -> PerExample:
    """loss[n] = -sum over c of  target[n, c] * log softmax(logits)[n, c]"""
    return -(targets(logits, labels, smoothing) * log_softmax(logits)).sum(axis=-1)


def cross_entropy_backward(dy: PerExample, logits: Features, labels: PerExample, *, smoothing: float = 0.0) -> Features:
    """The slope is the predicted probability less the target, because each row of targets sums to one."""
    return dy[:, None] * (jnp.exp(log_softmax(logits)) - targets(logits, labels, smoothing))


def soft_cross_entropy(logits: Features, targets: Features) -> PerExample:
    """Cross-entropy against a row of weights for each example, such as mixed labels or a teacher's probabilities."""
    return -(targets * log_softmax(logits)).sum(axis=-1)


def soft_cross_entropy_backward(dy: PerExample, logits: Features, targets: Features) -> tuple[Features, Features]:
    """A row of targets need not sum to one, so its sum scales the predicted probabilities."""
    log_p = log_softmax(logits)
    return dy[:, None] * (targets.sum(axis=-1, keepdims=True) * jnp.exp(log_p) - targets), -dy[:, None] * log_p


def mean(losses: PerExample) -> jax.Array:
    """Average the examples' losses into the batch's."""
    return jnp.mean(losses)


def mean_backward(dy: jax.Array, losses: PerExample) -> PerExample:
    return jnp.full_like(losses, dy / losses.size)
