"""A whole classifier, from raw pixels to logits."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from resflax.models.layers import Layers
from resflax.models.whitening import Whitening
from resflax.ops.arrays import Features, Images, is_float, spread, widen
from resflax.ops.norm import moments

Variables = dict[str, Any]
"""Flax's collections by name: the trainable `params`, and the others, such as `batch_stats`."""


class Network(nn.Module):
    """Normalises pixels of 0 to 255, runs `body` in `dtype`, and returns its outputs in at least float32."""

    body: nn.Module
    layers: Layers
    input_norm: str
    dtype: DTypeLike
    whiten: bool = False

    @nn.compact
    def __call__(self, pixels: Images, train: bool) -> Any:
        x = widen(pixels.astype(self.dtype))
        if self.input_norm == "batch_norm":
            x = self.layers.batch_norm("input_norm")(x, train)
        elif self.input_norm == "standardize":
            # Measured once, on the images given to `init`, and saved with the weights.
            mean = self.variable("constants", "pixel_mean", lambda: moments(x)[0])
            std = self.variable("constants", "pixel_std", lambda: jnp.sqrt(moments(x)[1]))
            x = (x - spread(mean.value, x)) / spread(jnp.where(std.value > 0, std.value, 1), x)
        else:
            x = x / 255
        x = Whitening(self.layers, self.dtype, name="whiten")(x) if self.whiten else x.astype(self.dtype)
        return jax.tree.map(lambda y: widen(y) if is_float(y) else y, self.body(x, train=train))


def logits_in(outputs: Any) -> Features:
    """Pick the logits from a model's outputs: the only one, the first of a tuple, or `logits` in a dict."""
    if isinstance(outputs, tuple | list):
        return outputs[0]
    return outputs.get("logits") if isinstance(outputs, dict) else outputs  # type: ignore[return-value]
