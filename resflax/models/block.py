"""The residual block, in three orders. A stands for the activation and N for normalisation.

    original        conv N A conv N (+) A      He et al. 2015
    relu_norm       conv A N conv (+) A N      ResNet-30
    preactivation   N A conv N A conv (+)      He et al. 2016

At (+) the block's input is added. Leave that out and the same layers make a plain network.

A bottleneck has three convolutions in place of two: 1x1 down to `features` channels, 3x3, and 1x1 up to four times as
many. The 3x3 one takes the stride, as in torchvision and timm. ResNeXt (Xie et al. 2017) splits that one into
`cardinality` groups, each of `base_width` channels where the stage has 64 `features`.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import lax

from resflax.models.layers import Layers
from resflax.models.squeeze import SqueezeExcite
from resflax.ops.arrays import Images

EXPANSION = 4


def norm_and_activate(layers: Layers, x: Images, train: bool, order: str, name: str) -> Images:
    norm = layers.norm(name)
    return norm(layers.activate(x), train) if order == "relu_norm" else layers.activate(norm(x, train))


class ResidualBlock(nn.Module):
    features: int
    stride: int
    layers: Layers
    order: str = "original"
    shortcuts: bool = True
    projection: bool | str = False
    projection_norm: bool = False
    bottleneck: bool = False
    cardinality: int = 1
    base_width: int = 64
    squeeze_excite: int | None = None
    drop_rate: float = 0.0
    zero_init: bool = False

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        layers, convs = self.layers, self.convolutions()

        def act(y: Images, number: int) -> Images:
            return norm_and_activate(layers, y, train, self.order, f"norm{number}")

        if self.order == "preactivation":
            y = activated = act(x, 1)
            for number, conv in enumerate(convs[:-1], 2):
                y = act(conv(y), number)
            return self.join(x, convs[-1](y), train, activated)
        y = x
        for number, conv in enumerate(convs[:-1], 1):
            y = act(conv(y), number)
        y = convs[-1](y)
        if self.order == "relu_norm":
            return act(self.join(x, y, train), len(convs))
        y = layers.norm(f"norm{len(convs)}", scale=0 if self.zero_init else 1)(y, train)
        return layers.activate(self.join(x, y, train))

    @nn.nowrap
    def convolutions(self) -> list[nn.Module]:
        layers, width, groups = self.layers, self.features, self.cardinality
        # A branch starts at zero by the scale that it ends in or, failing that, by its last filters.
        ends_in_scale = self.order == "original" and layers.normalization != "none" and layers.norm_scale
        last = dataclasses.replace(layers, init="zeros") if self.zero_init and not ends_in_scale else layers
        if not self.bottleneck:
            return [layers.conv(width, 3, self.stride, name="conv1"), last.conv(width, 3, name="conv2")]
        inner = max(width * self.base_width // 64, 1) * groups
        return [
            layers.conv(inner, 1, name="conv1"),
            layers.conv(inner, 3, self.stride, groups=groups, name="conv2"),
            last.conv(EXPANSION * width, 1, name="conv3"),
        ]

    @nn.nowrap
    def join(self, x: Images, branch: Images, train: bool, activated: Images | None = None) -> Images:
        """Add the block's input to the end of its branch."""
        if self.squeeze_excite:
            branch = SqueezeExcite(self.layers, self.squeeze_excite, name="squeeze_excite")(branch)
        if not self.shortcuts:
            return branch
        branch = self.layers.drop_path(self.drop_rate, "drop_path")(branch, train)
        return branch + self.shortcut(x, branch.shape[-1], train, activated)

    @nn.nowrap
    def shortcut(self, x: Images, features: int, train: bool, activated: Images | None = None) -> Images:
        """Bring the block's input to the shape of its output."""
        layers, stride = self.layers, self.stride
        if stride == 1 and x.shape[-1] == features:
            return x
        if not self.projection:
            return layers.ops.pad_shortcut(x, features=features, stride=stride)
        if self.projection == "activated" and activated is not None:
            x = activated
        elif self.projection == "pooled" and stride > 1:
            x, stride = halved(layers, x), 1
        x = layers.conv(features, kernel=1, stride=stride, name="projection")(x)
        return layers.norm("projection_norm")(x, train) if self.projection_norm else x


def halved(layers: Layers, x: Images) -> Images:
    """Take the mean of each 2x2 square. An odd last row or column is repeated, so that it keeps its own value."""
    for axis in (1, 2):
        if x.shape[axis] % 2:
            x = jnp.concatenate([x, lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    return layers.ops.avg_pool(x)
