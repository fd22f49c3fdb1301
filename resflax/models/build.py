"""Builds the network that a config's `model` section describes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.config.loading import blocks_per_stage
from resflax.config.settings import SETTINGS
from resflax.errors import UserError
from resflax.models.block import ResidualBlock
from resflax.models.cnn import CNN
from resflax.models.layers import Layers
from resflax.models.network import Network
from resflax.models.resnet import ResNet
from resflax.ops.rules import Ops


def build_network(model: ConfigDict, num_classes: int, ops: Ops, dtype: DTypeLike) -> Network:
    layers = Layers(ops=ops, **fields_from(model, Layers))
    common: dict[str, Any] = {"num_classes": num_classes, "layers": layers}
    body: nn.Module
    if model.name == "cnn":
        body = CNN(**common, **fields_from(model, CNN))
    elif model.name == "resnet":
        derived: dict[str, Any] = {"blocks": blocks_per_stage(model), "block": block_maker(model, layers)}
        body = ResNet(**common, **fields_from(model, ResNet) | derived)
    elif isinstance(model.name, nn.Module):
        if model.options:
            raise UserError(
                "model.options is for a class, and model.name is an instance that has its arguments already."
            )
        body = model.name
    else:
        body = user_code.configure(user_code.resolve(model.name), common, model.options)()
    return Network(body, layers, model.input_norm, dtype, model.whiten)


def fields_from(model: ConfigDict, cls: type) -> dict[str, Any]:
    """Return the settings that share a name with a field of `cls`."""
    return {f.name: model[f.name] for f in dataclasses.fields(cls) if f.name in model and f.name != "name"}


def block_maker(model: ConfigDict, layers: Layers) -> Callable[..., nn.Module]:
    block = user_code.resolve(model.block) if user_code.is_code(model.block) else ResidualBlock
    switches = {name: model[name] for name in ("shortcuts", "projection", "projection_norm")}
    for name, value in switches.items():
        if value != SETTINGS[f"model.{name}"].default and not user_code.takes(block, name):
            raise UserError(
                f"model.{name} is {value}, but {user_code.name_of(model.block)} has no `{name}` field to receive it."
            )
    offered = {"layers": layers, "order": model.order, **switches}
    options = model.options if user_code.is_code(model.block) else {"bottleneck": model.block == "bottleneck"}
    return user_code.configure(block, offered, options, features=1, stride=1, name="block")
