"""Reads what a network computes on the way to its logits."""

from typing import Any

import flax.linen as nn
import jax

from resflax.models.anatomy import own
from resflax.models.network import Network, Variables
from resflax.ops.arrays import Features, Images

EMBEDDING = ""
"""Stands for the input of the head, which is the last layer with weights."""


def outputs_by_layer(network: Network, variables: Variables, images: Images) -> dict[str, jax.Array]:
    """Return each module's output by its name, and the embedding. Compilation drops any that go unused."""
    found = {}

    def interceptor(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        output = method(*args, **kwargs)
        if context.method_name == "__call__" and context.module.path and isinstance(output, jax.Array):
            found[".".join(context.module.path)] = output
            if own(context.module, "params") and args:
                found[EMBEDDING] = args[0]
        return output

    with nn.intercept_methods(interceptor):
        network.apply(variables, images, train=False)
    return found


def flat_features(layer: str, network: Network, variables: Variables, images: Images) -> Features:
    return outputs_by_layer(network, variables, images)[layer].reshape(len(images), -1)
