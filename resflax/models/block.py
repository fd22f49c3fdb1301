"""The residual block, in three orders. A stands for the activation and N for normalisation.

    original        conv N A conv N (+) A      He et al. 2015
    relu_norm       conv A N conv (+) A N      ResNet-30
    preactivation   N A conv N A conv (+)      He et al. 2016

At (+) the block's input is added. Leave that out and the same layers make a plain network.
"""

import flax.linen as nn

from resflax.models.layers import Layers
from resflax.ops.arrays import Images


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

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        layers = self.layers
        conv1 = layers.conv(self.features, stride=self.stride, name="conv1")
        conv2 = layers.conv(self.features, name="conv2")

        def act(y: Images, name: str) -> Images:
            return norm_and_activate(layers, y, train, self.order, name)

        def join(y: Images) -> Images:
            return y + self.shortcut(x) if self.shortcuts else y

        if self.order == "preactivation":
            return join(conv2(act(conv1(act(x, "norm1")), "norm2")))
        y = conv2(act(conv1(x), "norm1"))
        if self.order == "relu_norm":
            return act(join(y), "norm2")
        return layers.activate(join(layers.norm("norm2")(y, train)))

    @nn.nowrap
    def shortcut(self, x: Images) -> Images:
        """The input, brought to the shape of the output."""
        if self.stride == 1 and x.shape[-1] == self.features:
            return x
        if self.projection:
            return self.layers.conv(self.features, kernel=1, stride=self.stride, name="projection")(x)
        return self.layers.ops.pad_shortcut(x, features=self.features, stride=self.stride)
