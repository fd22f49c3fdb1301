"""9. The residual block."""

import numpy as np
from numpy import ndarray as Array

from .p02_activations import relu, relu_backward
from .p04_stride import strided_conv, strided_conv_backward
from .p08_batch_norm import batch_norm, batch_norm_backward


def block(x: Array, w1: Array, w2: Array) -> Array:
    plain = np.ones(x.shape[-1]), np.zeros(x.shape[-1])
    hidden = relu(batch_norm(strided_conv(x, w1, 1, 1), *plain))
    return relu(x + batch_norm(strided_conv(hidden, w2, 1, 1), *plain))


def block_backward(dy: Array, x: Array, w1: Array, w2: Array) -> tuple[Array, Array, Array]:
    plain = np.ones(x.shape[-1]), np.zeros(x.shape[-1])
    first = strided_conv(x, w1, 1, 1)
    normalised = batch_norm(first, *plain)
    second = strided_conv(relu(normalised), w2, 1, 1)
    dsum = relu_backward(dy, x + batch_norm(second, *plain))
    dsecond = batch_norm_backward(dsum, second, *plain)[0]
    dhidden, dw2 = strided_conv_backward(dsecond, relu(normalised), w2, 1, 1)
    dfirst = batch_norm_backward(relu_backward(dhidden, normalised), first, *plain)[0]
    dx, dw1 = strided_conv_backward(dfirst, x, w1, 1, 1)
    return dx + dsum, dw1, dw2
