"""Grad-CAM (Selvaraju et al. 2017): where in an image a network found the class that it chose.

Take a late layer's feature maps. Weight each by the mean gradient of the class's logit with respect to it, add them
up, and keep what is positive.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from resflax.inference.features import outputs_by_layer
from resflax.models.network import Network, Variables, logits_in
from resflax.models.vit import ViT
from resflax.ops.arrays import Images, PerExample


def grad_cam(network: Network, variables: Variables, images: Images, classes: PerExample) -> jax.Array | None:
    """Return a coarse map from 0 to 1 for each image, or None if no layer's output has places in the image."""
    outputs = outputs_by_layer(network, variables, images)
    if (chosen := last_layer_with_places(network, outputs)) is None:
        return None
    layer, (rows, cols) = chosen

    def score(maps: jax.Array) -> jax.Array:
        def interceptor(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            output = method(*args, **kwargs)
            return maps if context.method_name == "__call__" and ".".join(context.module.path) == layer else output

        with nn.intercept_methods(interceptor):
            logits = logits_in(network.apply(variables, images, train=False))
        return jnp.take_along_axis(logits, classes[:, None], axis=1).sum()

    # A ViT's patches come after its class token.
    both = outputs[layer], jax.grad(score)(outputs[layer])
    maps, gradients = (x.reshape(len(x), -1, x.shape[-1])[:, -rows * cols :] for x in both)
    heat = jnp.maximum((maps * gradients.mean(axis=1, keepdims=True)).sum(axis=-1), 0)
    return (heat / jnp.maximum(heat.max(axis=1, keepdims=True), 1e-30)).reshape(-1, rows, cols)


def last_layer_with_places(network: Network, outputs: dict[str, jax.Array]) -> tuple[str, tuple[int, ...]] | None:
    """Return the layer to look at, and the rows and columns of its places."""
    grids = {name: x.shape[1:3] for name, x in outputs.items() if name and x.ndim == 4 and x.shape[1:3] != (1, 1)}
    if not grids:
        return None
    layer, grid = [*grids.items()][-1]
    if isinstance(network.body, ViT):  # The last block's patches reach the logits only through its attention.
        layer = f"body.block{network.body.depth}.norm1"
    return (layer, grid) if layer in outputs else None
