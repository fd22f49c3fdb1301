"""Builds the network that a config's `model` section describes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from resflax.config import user_code
from resflax.config.loading import blocks_per_stage
from resflax.config.settings import SETTINGS
from resflax.errors import UserError
from resflax.models import convnext, vit
from resflax.models.block import ResidualBlock
from resflax.models.cnn import CNN
from resflax.models.layers import Layers
from resflax.models.network import Network
from resflax.models.resnet import ResNet
from resflax.ops.rules import Ops

SWITCHES = "shortcuts projection projection_norm cardinality base_width squeeze_excite zero_init layer_scale".split()
"""The settings that reach a block under their own names."""
AFTER_TRANSFORMERS: dict[str, Any] = dict(
    init="small", activation="gelu", conv_bias=True, dense_bias=True, patches=False
)
"""What ConvNeXt and ViT always use."""


def build_network(model: ConfigDict, num_classes: int, ops: Ops, dtype: DTypeLike) -> Network:
    layers = Layers(ops=ops, **fields_from(model, Layers))
    body: nn.Module
    if model.name == "cnn":
        body = CNN(num_classes, layers, **fields_from(model, CNN))
    elif model.name == "resnet":
        body = build_resnet(model, num_classes, layers)
    elif model.name == "convnext":
        body = build_convnext(model, num_classes, layers)
    elif model.name == "vit":
        body = build_vit(model, num_classes, layers)
    elif isinstance(model.name, nn.Module):
        if model.options:
            raise UserError(
                "model.options is for a class, and model.name is an instance that has its arguments already."
            )
        body = model.name
    else:
        offered = {"num_classes": num_classes, "layers": layers}
        body = user_code.configure(user_code.resolve(model.name), offered, model.options)()
    return Network(body, layers, model.input_norm, dtype, model.whiten)


def build_resnet(model: ConfigDict, num_classes: int, layers: Layers) -> ResNet:
    offered = {"layers": layers, "order": model.order} | ({"bottleneck": True} if model.block == "bottleneck" else {})
    derived: dict[str, Any] = {"blocks": blocks_per_stage(model), "block": block_maker(model, ResidualBlock, offered)}
    return ResNet(num_classes, layers, **fields_from(model, ResNet) | derived)


def build_convnext(model: ConfigDict, num_classes: int, layers: Layers) -> convnext.ConvNeXt:
    size = size_of(model, convnext.SIZES)
    layers = dataclasses.replace(layers, **AFTER_TRANSFORMERS, norm_epsilon=1e-5 if model.size == "xxlarge" else 1e-6)
    block = block_maker(model, convnext.ConvNeXtBlock, {"layers": layers})
    return convnext.ConvNeXt(
        num_classes, layers, size["widths"], size["blocks"], block, model.patch_size or 4, model.dropout
    )


def build_vit(model: ConfigDict, num_classes: int, layers: Layers) -> vit.ViT:
    size, layers = size_of(model, vit.SIZES), dataclasses.replace(layers, **AFTER_TRANSFORMERS, norm_epsilon=1e-6)
    if len(size["widths"]) != 1:
        raise UserError("A ViT has one stage, so model.widths and model.blocks must each be one number.")
    (width,), (depth,) = size["widths"], size["blocks"]
    if width % (heads := size["heads"] or max(width // 64, 1)):
        raise UserError(f"The ViT's {width} channels do not divide among {heads} heads. Set model.heads.")
    block = block_maker(model, vit.TransformerBlock, {"layers": layers, "heads": heads})
    return vit.ViT(num_classes, layers, width, depth, block, model.patch_size or 16, model.dropout)


def size_of(model: ConfigDict, sizes: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the `widths`, `blocks` and `heads` of the family's `model.size`, or else as the settings give them."""
    if model.size in sizes:
        return sizes[model.size]
    if model.size is None and model.blocks and len(model.blocks) == len(model.widths):
        return {"widths": model.widths, "blocks": model.blocks, "heads": model.heads}
    raise UserError(
        f"model.size is {model.size}, but a {model.name} needs one of {', '.join(sizes)}."
        " For a size of your own, leave it None, and give model.widths and model.blocks a number for each stage."
    )


def fields_from(model: ConfigDict, cls: type) -> dict[str, Any]:
    """Return the settings that share a name with a field of `cls`."""
    return {f.name: model[f.name] for f in dataclasses.fields(cls) if f.name in model and f.name != "name"}


def block_maker(model: ConfigDict, built_in: type[nn.Module], offered: dict[str, Any]) -> Callable[..., nn.Module]:
    """Return a function that makes the family's block or the user's, giving it those arguments that it declares."""
    is_own = user_code.is_code(model.block)
    block, options = (user_code.resolve(model.block), model.options) if is_own else (built_in, {})
    changed = {name: model[name] for name in SWITCHES if model[name] != SETTINGS[f"model.{name}"].default}
    changed = user_code.declared(built_in, changed)
    for name, value in (changed | ({"drop_rate": "set"} if model.stochastic_depth else {})).items():
        if not user_code.takes(block, name):
            setting = "stochastic_depth" if name == "drop_rate" else name
            raise UserError(
                f"model.{setting} is {value}, but {user_code.name_of(model.block)} has no `{name}` field to receive it."
            )
    # A block of the user's may have a field of one of the other names, with a default and a meaning of its own.
    offered = offered | {name: model[name] for name in SWITCHES[:3]} | changed

    def make(features: int, name: str, block_index: int, num_blocks: int, **stride: int) -> nn.Module:
        place: dict[str, Any] = {"block_index": block_index, "num_blocks": num_blocks}
        if model.stochastic_depth:  # It rises in a straight line, from none in the first block.
            place["drop_rate"] = model.stochastic_depth * block_index / max(num_blocks - 1, 1)
        given = dict(features=features, name=name, **stride)
        return user_code.configure(block, offered | place, options, **given)(**given)

    return make
