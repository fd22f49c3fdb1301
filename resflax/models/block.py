"""The residual block, in three orders. A stands for the activation and N for normalisation.

    original        conv N A conv N (+) A      He et al. 2015
    relu_norm       conv A N conv (+) A N      ResNet-30
    preactivation   N A conv N A conv (+)      He et al. 2016

At (+) the block's input is added. Leave that out and the same layers make a plain network.

A bottleneck has three convolutions in place of two: 1x1 down to `features` channels, 3x3, and 1x1 up to four times as
many. The 3x3 one takes the stride, as in torchvision and timm.
"""

import flax.linen as nn

from resflax.models.layers import Layers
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
    projection: bool = False
    projection_norm: bool = False
    bottleneck: bool = False

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        layers, convs = self.layers, self.convolutions()

        def act(y: Images, number: int) -> Images:
            return norm_and_activate(layers, y, train, self.order, f"norm{number}")

        def join(y: Images) -> Images:
            return y + self.shortcut(x, y.shape[-1], train) if self.shortcuts else y

        y = x
        if self.order == "preactivation":
            for number, conv in enumerate(convs, 1):
                y = conv(act(y, number))
            return join(y)
        for number, conv in enumerate(convs[:-1], 1):
            y = act(conv(y), number)
        y = convs[-1](y)
        if self.order == "relu_norm":
            return act(join(y), len(convs))
        return layers.activate(join(layers.norm(f"norm{len(convs)}")(y, train)))

    @nn.nowrap
    def convolutions(self) -> list[nn.Module]:
        width, stride = self.features, self.stride
        shapes = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            shapes = [(width, 1, 1), (width, 3, stride), (EXPANSION * width, 1, 1)]
        return [self.layers.conv(*shape, name=f"conv{number}") for number, shape in enumerate(shapes, 1)]

    @nn.nowrap
    def shortcut(self, x: Images, features: int, train: bool) -> Images:
        """Return the block's input, brought to the shape of its output."""
        if self.stride == 1 and x.shape[-1] == features:
            return x
        if not self.projection:
            return self.layers.ops.pad_shortcut(x, features=features, stride=self.stride)
        x = self.layers.conv(features, kernel=1, stride=self.stride, name="projection")(x)
        return self.layers.norm("projection_norm")(x, train) if self.projection_norm else x
