"""How timm names the layers of each family, and how the settings follow from the arrays."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from resflax.models import convnext, vit
from resflax.models.weights import Arrays

BODY = "params.body."


class Family(NamedTuple):
    architectures: str
    """A regular expression for timm's names of the networks that compute just what ours do."""
    pooling: str
    telltale: str
    """An array that only this family has."""
    layers: Mapping[str, str]
    """Our name for each of timm's layers outside the blocks."""
    block: str
    """A regular expression for a layer within a block: the stage if there are any, the block and the rest."""
    first_stage: int
    in_block: Mapping[str, str]
    finish: Callable[[Arrays], dict[str, Any]]
    """Completes the renamed arrays, and returns the settings."""
    whole_names: Mapping[str, str] = {}

    def layer_name(self, theirs: str) -> str | None:
        found = re.fullmatch(self.block, theirs)
        if not found or (found["part"] or "") not in self.in_block:
            return self.layers.get(theirs)
        stage = f"stage{int(found['stage']) - self.first_stage + 1}_" if "stage" in found.groupdict() else ""
        return f"{stage}block{int(found['block']) + 1}.{self.in_block[found['part'] or '']}"


def count_blocks(arrays: Arrays, prefix: str) -> int:
    return len({name.split(".")[2] for name in arrays if name.startswith(f"{BODY}{prefix}block")})


def size_settings(sizes: Mapping[str, dict[str, Any]], widths: list[int], blocks: list[int]) -> dict[str, Any]:
    named = (name for name, size in sizes.items() if ([*size["widths"]], [*size["blocks"]]) == (widths, blocks))
    return {"model.size": size} if (size := next(named, None)) else {"model.widths": widths, "model.blocks": blocks}


def add_missing_head(arrays: Arrays, features: int) -> None:
    """A network that was trained without labels has no head. It gets one with no classes."""
    arrays.setdefault(f"{BODY}head.kernel", np.zeros((features, 0), np.float32))
    arrays.setdefault(f"{BODY}head.bias", np.zeros(0, np.float32))


def finish_resnet(arrays: Arrays) -> dict[str, Any]:
    is_deep = f"{BODY}stem_conv1.kernel" in arrays
    for name in [name for name in arrays if ".downsample" in name]:  # ResNet-D's pooling comes first, and has a number.
        is_conv = int(name.split(".downsample")[1][0]) == is_deep
        arrays[re.sub(r"downsample\d", "projection" if is_conv else "projection_norm", name)] = arrays.pop(name)
    for name in [name for name in arrays if name.endswith(".mean")]:
        arrays[name.removesuffix("mean") + "updates"] = np.zeros((), np.float32)

    def shape(layer: str, stage: int = 1) -> tuple[int, ...]:
        return arrays[f"{BODY}stage{stage}_block1.{layer}.kernel"].shape

    convs = 3 if f"{BODY}stage1_block1.conv3.kernel" in arrays else 2
    blocks, expansion = [count_blocks(arrays, f"stage{stage}_") for stage in range(1, 5)], 4 if convs == 3 else 1
    widths = [shape(f"conv{convs}", stage)[-1] // expansion for stage in range(1, 5)]
    add_missing_head(arrays, widths[-1] * expansion)
    *_, group_width, inner = shape("conv2")
    has_gates, is_even = f"{BODY}stage1_block1.squeeze_excite.reduce.kernel" in arrays, len({*blocks}) == 1
    return {
        "model.stem": "deep" if is_deep else "imagenet",
        "model.block": "bottleneck" if convs == 3 else "residual",
        "model.widths": widths,
        "model.depth": convs * sum(blocks) + 2 if is_even else None,
        "model.blocks": None if is_even else blocks,
        "model.cardinality": inner // group_width,
        "model.base_width": 64 * group_width // widths[0],
        "model.squeeze_excite": widths[0] * expansion // shape("squeeze_excite.reduce")[1] if has_gates else None,
        "model.projection": "pooled" if is_deep else True,
        "model.projection_norm": True,
        "model.even_padding": True,
    }


def finish_convnext(arrays: Arrays) -> dict[str, Any]:
    widths = [arrays[f"{BODY}stage{stage}_block1.norm.scale"].size for stage in range(1, 5)]
    blocks = [count_blocks(arrays, f"stage{stage}_") for stage in range(1, 5)]
    add_missing_head(arrays, widths[-1])
    patch = len(arrays[f"{BODY}stem_conv.kernel"])
    return {"model.name": "convnext", "model.patch_size": patch, **size_settings(convnext.SIZES, widths, blocks)}


def finish_vit(arrays: Arrays) -> dict[str, Any]:
    """timm gives the class token a position of its own. Both are trained constants, so here they are one."""
    token, positions = f"{BODY}embedding.class_token", f"{BODY}embedding.positions"
    (first, *others), (patch, _, _, width) = arrays[positions][0], arrays[f"{BODY}stem_conv.kernel"].shape
    side = math.isqrt(len(others))
    arrays[token], arrays[positions] = arrays[token].ravel() + first, np.reshape(others, (side, side, width))
    add_missing_head(arrays, width)
    return {
        "model.name": "vit",
        "model.patch_size": patch,
        "model.layer_scale": 1e-5 if f"{BODY}block1.layer_scale1.scale" in arrays else None,
        **size_settings(vit.SIZES, [width], [count_blocks(arrays, "")]),
    }


PERCEPTRON = {"mlp.fc1": "expand", "mlp.fc2": "reduce"}
RESNET = Family(
    architectures=r"resnet\d+d?|seresnet(50|101|152)d?|(se)?resnext\d+d?_\d+x\d+d|wide_resnet\d+_2",
    pooling="avg",
    telltale="layer1.0.conv1.weight",
    layers={
        **{"conv1": "stem_conv", "bn1": "stem_norm", "fc": "head", "conv1.6": "stem_conv"},
        **{"conv1.0": "stem_conv1", "conv1.1": "stem_norm1", "conv1.3": "stem_conv2", "conv1.4": "stem_norm2"},
    },
    block=r"layer(?P<stage>\d)\.(?P<block>\d+)\.(?P<part>.+)",
    first_stage=1,
    in_block={
        **{f"conv{n}": f"conv{n}" for n in (1, 2, 3)},
        **{f"bn{n}": f"norm{n}" for n in (1, 2, 3)},
        **{f"downsample.{n}": f"downsample{n}" for n in (0, 1, 2)},
        **{"se.fc1": "squeeze_excite.reduce", "se.fc2": "squeeze_excite.expand"},
    },
    finish=finish_resnet,
)
CONVNEXT = Family(
    architectures=f"convnext_({'|'.join(convnext.SIZES)})",
    pooling="avg",
    telltale="stages.0.blocks.0.conv_dw.weight",
    layers={
        **{"stem.0": "stem_conv", "stem.1": "stem_norm", "head.norm": "final_norm", "head.fc": "head"},
        **{f"stages.{n}.downsample.0": f"stage{n + 1}_norm" for n in (1, 2, 3)},
        **{f"stages.{n}.downsample.1": f"stage{n + 1}_conv" for n in (1, 2, 3)},
    },
    block=r"stages\.(?P<stage>\d)\.blocks\.(?P<block>\d+)(\.(?P<part>.+))?",
    first_stage=0,
    in_block={"conv_dw": "depthwise", "norm": "norm", "": "layer_scale", **PERCEPTRON},
    finish=finish_convnext,
)
VIT = Family(
    architectures=rf"vit_({'|'.join(vit.SIZES)})_patch\d+_(224|384)|vit_(small|base|large)_patch14_dinov2",
    pooling="token",
    telltale="cls_token",
    layers={"patch_embed.proj": "stem_conv", "norm": "final_norm", "head": "head"},
    block=r"blocks\.(?P<block>\d+)\.(?P<part>.+)",
    first_stage=0,
    in_block={
        **{"norm1": "norm1", "attn.qkv": "attention.qkv", "attn.proj": "attention.output", "ls1": "layer_scale1"},
        **{"norm2": "norm2", **PERCEPTRON, "ls2": "layer_scale2"},
    },
    finish=finish_vit,
    whole_names={"cls_token": f"{BODY}embedding.class_token", "pos_embed": f"{BODY}embedding.positions"},
)
FAMILIES = (RESNET, CONVNEXT, VIT)
