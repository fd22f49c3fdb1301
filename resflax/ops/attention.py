"""Softmax attention. Each token's output is a mean of all the tokens' values, weighted by how well their keys match
its query. Every head does this for itself.

    s[i, j] = q[i] . k[j] / sqrt(D)
    p[i, j] = softmax over j of  s[i, j]
    y[i]    = sum over j of  p[i, j] * v[j]

In the products below, n is the example, h the head, i and j are tokens, and d runs along a head's D channels.
"""

import math

import jax
import jax.numpy as jnp

from resflax.ops.arrays import Heads, widen


def attention_weights(q: Heads, k: Heads) -> jax.Array:
    scores = widen(jnp.einsum("nihd,njhd->nhij", q, k)) / math.sqrt(q.shape[-1])
    odds = jnp.exp(scores - scores.max(axis=-1, keepdims=True))  # The same ratios, and `exp` cannot overflow.
    return odds / odds.sum(axis=-1, keepdims=True)


def attention(q: Heads, k: Heads, v: Heads) -> Heads:
    return jnp.einsum("nhij,njhd->nihd", attention_weights(q, k).astype(v.dtype), v)


def attention_backward(dy: Heads, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Heads, Heads]:
    """The first and last steps are matrix products, as in a dense layer. Between them is the softmax.

    Raising one score raises its own weight and lowers the rest of its row: ds = p * (dp - sum over j of p * dp).
    """
    p = attention_weights(q, k)
    dv = jnp.einsum("nhij,nihd->njhd", p.astype(v.dtype), dy)
    dp = widen(jnp.einsum("nihd,njhd->nhij", dy, v))
    ds = (p * (dp - (p * dp).sum(axis=-1, keepdims=True)) / math.sqrt(q.shape[-1])).astype(q.dtype)
    return jnp.einsum("nhij,njhd->nihd", ds, k), jnp.einsum("nhij,nihd->njhd", ds, q), dv
