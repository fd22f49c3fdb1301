"""9. The residual block.

The block of He et al. 2015 adds its input to what two convolutions make of it:

    x -> convolution by w1 -> batch normalisation -> ReLU -> convolution by w2 -> batch normalisation -> + x -> ReLU

Both convolutions are 3x3, with a stride of 1 and a padding of 1. To keep the arguments few, both normalisations have a
scale of ones and a bias of zeros.

Build both passes from your earlier answers. The backward must first run the forward again, for each layer's input.
Notice that one term of your dx passes through no weights. That is why deep residual networks can train.
"""

import numpy as np
from numpy import ndarray as Array

from .p02_activations import relu, relu_backward
from .p04_stride import strided_conv, strided_conv_backward
from .p08_batch_norm import batch_norm, batch_norm_backward


def block(x: Array, w1: Array, w2: Array) -> Array:
    """Take x (N, H, W, C) and two sets of filters (3, 3, C, C) to y, shaped like x."""
    raise NotImplementedError


def block_backward(dy: Array, x: Array, w1: Array, w2: Array) -> tuple[Array, Array, Array]:
    """Return dx, dw1 and dw2."""
    raise NotImplementedError
