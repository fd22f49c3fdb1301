"""The vision transformer, or ViT (Dosovitskiy et al. 2021): a residual network over an image's patches.

Each patch becomes a token. A block mixes the tokens with attention, and then each token's channels with a perceptron.
One more token belongs to no patch, and the class is read from that.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from resflax.models.initializers import INITIALIZERS
from resflax.models.layers import Layers
from resflax.ops.arrays import Features, Images, Tokens, widen
from resflax.ops.rules import Ops

SIZES: dict[str, dict[str, Any]] = {
    "tiny": dict(widths=(192,), blocks=(12,), heads=3),
    "small": dict(widths=(384,), blocks=(12,), heads=6),
    "base": dict(widths=(768,), blocks=(12,), heads=12),
    "large": dict(widths=(1024,), blocks=(24,), heads=16),
    "huge": dict(widths=(1280,), blocks=(32,), heads=16),
}
"""From `base` up they are the paper's, and the others are DeiT's."""


def resized_positions(positions: jax.Array, grid: tuple[int, ...], ops: Ops) -> jax.Array:
    """Interpolate a grid of position embeddings for another size of image, bicubically, as timm does."""
    for length in grid:  # Interpolation is linear, so along each axis it is a dense layer.
        mixing = jax.image.resize(jnp.eye(len(positions), dtype=positions.dtype), (len(positions), length), "cubic")
        positions = ops.dense(positions.transpose(1, 2, 0), mixing).swapaxes(1, 2)
    return positions


class Embedding(nn.Module):
    """Turns a grid of patches into tokens that know their places, with the class token first."""

    layers: Layers

    @nn.compact
    def __call__(self, patches: Images) -> Tokens:
        (batch, rows, cols, width), ops, small = patches.shape, self.layers.ops, INITIALIZERS["small"]
        class_token = self.param("class_token", small, (width,))
        if self.has_variable("params", "positions"):  # They may have been made for another size of image.
            positions: jax.Array = self.get_variable("params", "positions")
        else:
            positions = self.param("positions", small, (rows, cols, width))
        if positions.shape[:2] != (rows, cols):
            positions = resized_positions(positions, (rows, cols), ops)
        tokens = jnp.pad(patches.reshape(batch, -1), ((0, 0), (width, 0)))
        return ops.add_bias(tokens, jnp.concatenate([class_token, positions.ravel()])).reshape(batch, -1, width)


class Attention(nn.Module):
    layers: Layers
    heads: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        qkv = jnp.split(self.layers.dense(3 * x.shape[-1], "qkv")(x), 3, axis=-1)
        y = self.layers.ops.attention(*(part.reshape(*x.shape[:2], self.heads, -1) for part in qkv))
        return self.layers.dense(x.shape[-1], "output")(y.reshape(x.shape))

    @nn.nowrap
    def own_flops(self, output: Tokens) -> int:
        """Count the two products of attention itself, for one image."""
        _, tokens, width = output.shape
        return 2 * 2 * tokens * tokens * width


class TransformerBlock(nn.Module):
    features: int
    layers: Layers
    heads: int
    shortcuts: bool = True
    layer_scale: float | None = None
    drop_rate: float = 0.0

    @nn.compact
    def __call__(self, x: Tokens, train: bool) -> Tokens:
        layers = self.layers

        def join(x: Tokens, y: Tokens, number: int) -> Tokens:
            if self.layer_scale is not None:
                y = layers.scale(self.layer_scale if self.shortcuts else 1.0, f"layer_scale{number}")(y)
            return x + layers.drop_path(self.drop_rate, f"drop_path{number}")(y, train) if self.shortcuts else y

        x = join(x, Attention(layers, self.heads, name="attention")(layers.layer_norm("norm1")(x)), 1)
        y = layers.dense(4 * self.features, "expand")(layers.layer_norm("norm2")(x))
        return join(x, layers.dense(self.features, "reduce")(layers.activate(y)), 2)


class ViT(nn.Module):
    num_classes: int
    layers: Layers
    width: int
    depth: int
    block: Callable[..., nn.Module]
    """Called with `features`, `name`, and the block's place among all of them as `block_index` and `num_blocks`."""
    patch_size: int = 16
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Features:
        layers, patch = self.layers, self.patch_size
        x = Embedding(layers, name="embedding")(layers.conv(self.width, patch, patch, "valid", "stem_conv")(x))
        for i in range(self.depth):
            x = self.block(features=self.width, name=f"block{i + 1}", block_index=i, num_blocks=self.depth)(
                x, train=train
            )
        x = layers.layer_norm("final_norm")(widen(x[:, 0]))
        return layers.dense(self.num_classes, "head")(layers.dropout(self.dropout, "dropout")(x, train))
