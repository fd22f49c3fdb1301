"""What a network is made of: its layers, with their shapes, parameters and arithmetic."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import FlaxError

from resflax.errors import UserError, explain, users_frame
from resflax.hardware import eval_shape
from resflax.models.network import Network, Variables, logits_in
from resflax.models.vit import Attention


class Layer(NamedTuple):
    """A module that has weights or products of its own. `output` and `flops` are for one image."""

    name: str
    output: tuple[int, ...]
    parameters: int
    flops: int
    """Two for each multiply-add of its `kernel` or its attention, in the forward pass, and nothing for the rest."""


def watching(see: Callable[[nn.Module, jax.Array], None]) -> Any:
    """Return a context in which `see` is shown each module and its output, in the order in which they return."""

    def interceptor(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = method(*args, **kwargs)
        if context.method_name == "__call__" and isinstance(output, jax.Array):
            see(context.module, output)
        return output

    return nn.intercept_methods(interceptor)


def own(module: nn.Module, collection: str) -> dict[str, jax.Array]:
    """Return the module's arrays, less those of the modules within it."""
    return {name: x for name, x in module.variables.get(collection, {}).items() if isinstance(x, jax.Array)}


def kernel_of(module: nn.Module) -> jax.Array | None:
    return (own(module, "constants") | own(module, "params")).get("kernel")


def list_layers(network: Network, image_shape: tuple[int, ...], num_classes: int) -> list[Layer]:
    """List the layers without compiling anything, and refuse a network that does not fit the data."""
    layers: dict[str, Layer] = {}

    def see(module: nn.Module, output: jax.Array) -> None:
        name, kernel = ".".join(module.path), kernel_of(module)
        flops = 0 if kernel is None else 2 * kernel.size * math.prod(output.shape[1:-1])
        flops += module.own_flops(output) if isinstance(module, Attention) else 0
        flops += layers[name].flops if name in layers else 0  # A module may be called twice.
        if (parameters := sum(weight.size for weight in own(module, "params").values())) or flops:
            layers[name] = Layer(name, output.shape[1:], parameters, flops)

    images = jax.ShapeDtypeStruct((2, *image_shape), jnp.uint8)
    try:
        with watching(see):
            outputs, _ = eval_shape(lambda x: network.init_with_output(jax.random.key(0), x, False), images)
    except Exception as error:
        if not is_users_mistake(error):
            raise
        size = "x".join(map(str, image_shape))
        raise UserError(f"The model fails on {size} images: {explain(error)}") from error
    if (shape := getattr(logits_in(outputs), "shape", None)) != (2, num_classes):
        raise UserError(
            f"The model returns shape {shape} for 2 images, but must return (2, {num_classes})."
            " Of several outputs, the logits are the first of a tuple, or `logits` in a dict."
        )
    return list(layers.values())


def is_users_mistake(error: Exception) -> bool:
    """Return True for an error in tracing that comes from the user's code or settings, and is not yet explained."""
    is_about_shapes = isinstance(error, ValueError | TypeError | FlaxError)
    return not isinstance(error, UserError) and (is_about_shapes or users_frame(error) is not None)


def init_variables(network: Network, key: jax.Array, images: jax.Array) -> Variables:
    """Initialise the network, leaving out whatever it only sows. Those are outputs of each step, and not state."""
    variables = dict(network.init(key, images, train=False))

    def is_state(name: str) -> bool:
        if name in ("params", "batch_stats", "constants"):
            return True
        others = {other: arrays for other, arrays in variables.items() if other != name}
        try:
            eval_shape(lambda others, images: network.apply(others, images, train=False), others, images[:2])
        except FlaxError:
            return True
        return False

    return {name: arrays for name, arrays in variables.items() if is_state(name)}
