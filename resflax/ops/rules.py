"""Pairs each forward with its backward, and decides which of the two derivatives `jax.grad` uses."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from resflax.ops.activations import (
    gelu,
    gelu_backward,
    relu,
    relu_backward,
    sigmoid,
    sigmoid_backward,
    silu,
    silu_backward,
    tanh,
    tanh_backward,
)
from resflax.ops.arrays import is_float
from resflax.ops.attention import attention, attention_backward
from resflax.ops.conv import conv, conv_backward
from resflax.ops.dense import add_bias, add_bias_backward, dense, dense_backward
from resflax.ops.dropout import dropout, dropout_backward
from resflax.ops.group_norm import group_norm, group_norm_backward, layer_norm, layer_norm_backward
from resflax.ops.grouped import grouped_conv, grouped_conv_backward
from resflax.ops.loss import (
    cross_entropy,
    cross_entropy_backward,
    mean,
    mean_backward,
    soft_cross_entropy,
    soft_cross_entropy_backward,
)
from resflax.ops.norm import batch_norm, batch_norm_backward, moments, normalize, normalize_backward
from resflax.ops.patches import patch_conv, patch_conv_backward
from resflax.ops.pool import avg_pool, avg_pool_backward, global_pool, global_pool_backward, max_pool, max_pool_backward
from resflax.ops.scale import scale, scale_backward
from resflax.ops.shortcut import pad_shortcut, pad_shortcut_backward


@dataclasses.dataclass(frozen=True)
class Op:
    """A forward function, which `jax.grad` differentiates with `backward` if `manual` is set and by itself if not."""

    forward: Callable[..., jax.Array]
    backward: Callable[..., Any]
    manual: bool = False

    def __call__(self, *inputs: jax.Array, **options: Any) -> jax.Array:
        forward = functools.partial(self.forward, **options)
        if not self.manual:
            return forward(*inputs)
        bound = jax.custom_vjp(forward)
        bound.defvjp(lambda *xs: (forward(*xs), xs), lambda xs, dy: self.gradients(dy, *xs, **options))
        return bound(*inputs)

    def gradients(self, dy: jax.Array, *inputs: jax.Array, **options: Any) -> tuple[jax.Array | None, ...]:
        """Call `backward`, and line its results up with the inputs, with None for labels and masks."""
        result = self.backward(dy, *inputs, **options)
        found = [g for g in (result if isinstance(result, tuple | list) else [result]) if g is not None]
        wanted = sum(map(is_float, inputs))
        if len(found) != wanted:
            raise ValueError(f"the backward returned {len(found)} gradients for {wanted} floating-point inputs")
        return tuple(found.pop(0) if is_float(x) else None for x in inputs)


@dataclasses.dataclass(frozen=True)
class Ops:
    """The ops that a model is built from. `Ops()` holds the plain forwards, left to autodiff."""

    conv: Op = Op(conv, conv_backward)
    patch_conv: Op = Op(patch_conv, patch_conv_backward)
    grouped_conv: Op = Op(grouped_conv, grouped_conv_backward)
    dense: Op = Op(dense, dense_backward)
    add_bias: Op = Op(add_bias, add_bias_backward)
    scale: Op = Op(scale, scale_backward)
    attention: Op = Op(attention, attention_backward)
    max_pool: Op = Op(max_pool, max_pool_backward)
    avg_pool: Op = Op(avg_pool, avg_pool_backward)
    global_pool: Op = Op(global_pool, global_pool_backward)
    batch_norm: Op = Op(batch_norm, batch_norm_backward)
    normalize: Op = Op(normalize, normalize_backward)
    layer_norm: Op = Op(layer_norm, layer_norm_backward)
    group_norm: Op = Op(group_norm, group_norm_backward)
    sigmoid: Op = Op(sigmoid, sigmoid_backward)
    tanh: Op = Op(tanh, tanh_backward)
    relu: Op = Op(relu, relu_backward)
    gelu: Op = Op(gelu, gelu_backward)
    silu: Op = Op(silu, silu_backward)
    dropout: Op = Op(dropout, dropout_backward)
    pad_shortcut: Op = Op(pad_shortcut, pad_shortcut_backward)
    cross_entropy: Op = Op(cross_entropy, cross_entropy_backward)
    soft_cross_entropy: Op = Op(soft_cross_entropy, soft_cross_entropy_backward)
    mean: Op = Op(mean, mean_backward)
    moments: Callable[[jax.Array], tuple[jax.Array, jax.Array]] = moments
    """The statistics as `batch_norm` computes them, so that the running averages can share its work."""
    manual: bool = False
    """Whether the ops that `bind` makes use their backward."""

    def bind(self, forward: Callable[..., jax.Array], backward: Callable[..., Any]) -> Op:
        """Make an op of your own. It trains on `backward`, unless `gradients` is `autodiff`."""
        return Op(forward, backward, self.manual)

    def with_statistics_by_share(self, count: int) -> "Ops":
        """Normalise each of `count` equal shares of a batch by its own statistics. The running ones take their mean."""

        def each_share(function: Callable[[jax.Array], Any], x: jax.Array) -> Any:
            return jax.vmap(function)(x.reshape(count, -1, *x.shape[1:]))

        def normalized(x: jax.Array, *weights: jax.Array, **options: Any) -> jax.Array:
            return each_share(lambda share: self.batch_norm(share, *weights, **options), x).reshape(x.shape)

        def mean_moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            means, variances = each_share(self.moments, x)
            return means.mean(axis=0), variances.mean(axis=0)

        return dataclasses.replace(self, batch_norm=normalized, moments=mean_moments)  # type: ignore[arg-type]


def select_ops(gradients: str, fastest: Mapping[str, Any]) -> Ops:
    """Return the ops for a value of the `gradients` setting. `fastest` has those that beat autodiff here."""
    chosen: dict[str, Any] = {"autodiff": {}, "manual": textbook_rules(), "auto": dict(fastest)}[gradients]
    return Ops(**chosen, manual=gradients != "autodiff")


def textbook_rules() -> dict[str, Op]:
    """Return every op, bound to its hand-derived backward."""
    return {name: dataclasses.replace(op, manual=True) for name, op in vars(Ops()).items() if isinstance(op, Op)}
