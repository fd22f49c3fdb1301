"""Squeeze-and-excitation (Hu et al. 2018): each channel is turned up or down by what the whole image holds."""

import dataclasses

import flax.linen as nn

from resflax.models.layers import Layers
from resflax.ops.arrays import Images


class SqueezeExcite(nn.Module):
    layers: Layers
    reduction: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        layers, channels = dataclasses.replace(self.layers, dense_bias=True), x.shape[-1]
        hidden = layers.activate(layers.dense(max(channels // self.reduction, 1), "reduce")(layers.ops.global_pool(x)))
        gate = layers.ops.sigmoid(layers.dense(channels, "expand")(hidden))
        return layers.ops.scale(x, gate.reshape(len(x), 1, 1, channels))
