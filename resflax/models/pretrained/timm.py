"""Reads the networks that timm or torchvision trained, with no PyTorch. Each family's names are in `timm_layouts`."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from resflax.data.preparation import Preparation
from resflax.errors import UserError
from resflax.models.pretrained.timm_layouts import FAMILIES, Family
from resflax.models.weights import Arrays, Weights

FILE = "model.safetensors"
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "input_size": (3, 224, 224)}
IMAGENET |= {"crop_pct": 0.875, "crop_mode": "center", "interpolation": "bilinear"}  # type: ignore[dict-item]
IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")
READABLE = (
    "Only timm's ResNets (plain, D, wide, ResNeXt and SE), ConvNeXts and ViTs (plain and DINOv2) can be read, such as"
    " timm/resnet50.a1_in1k, timm/convnext_tiny.fb_in22k_ft_in1k or timm/vit_small_patch14_dinov2.lvd142m."
)
KINDS = {"bias": "params.{}.bias", "gamma": "params.{}.scale"}
KINDS |= {"running_mean": "batch_stats.{}.mean", "running_var": "batch_stats.{}.variance"}
HARMLESS_ARGUMENTS = {"global_pool", "img_size", "num_classes", "zero_init_last", "drop_rate", "drop_path_rate"}
"""timm records the arguments that it built a model with. These show in the weights, or only matter in training."""


def description(path: Path, name: object) -> dict[str, Any]:
    """Return what timm's `config.json` says of the inputs and classes, or else ImageNet's usual way."""
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON. Download it again.") from error
    if config is None:
        return IMAGENET
    if not isinstance(config, dict) or "architecture" not in config:
        raise UserError(f"{name} is not one of timm's models. {READABLE}")
    # Some variants have the very same weights' names and shapes, and differ only in what they compute.
    family = next((each for each in FAMILIES if re.fullmatch(each.architectures, str(config["architecture"]))), None)
    if family is None:
        raise UserError(f"{name} is a {config['architecture']}. {READABLE}")
    arguments = {"global_pool": config.get("global_pool", family.pooling)} | (config.get("model_args") or {})
    is_square = np.ptp(arguments.get("img_size", 0)) == 0  # A ViT's positions are taken to lie on a square.
    if arguments["global_pool"] != family.pooling or not is_square or arguments.keys() - HARMLESS_ARGUMENTS:
        raise UserError(f"{name} is a {config['architecture']} with arguments of its own. {READABLE}")
    found = IMAGENET | config.get("pretrained_cfg", {}) | {"label_names": config.get("label_names")}
    if found["crop_mode"] not in ("center", "squash") or found["interpolation"] not in ("bilinear", "bicubic"):
        raise UserError(f"{name} prepares images by {found['crop_mode']} and {found['interpolation']}. {READABLE}")
    return found


def convert(theirs: Arrays, path: Path) -> Weights:
    """Rename the arrays, turn them to our order, and tell the architecture from what is there."""
    inputs = description(path.with_name("config.json"), path)
    family = next((family for family in FAMILIES if family.telltale in theirs), None)
    if family is None:
        raise UserError(f"{path} has weights named {min(theirs, default='nothing')}. {READABLE}")
    arrays = {}
    for name, array in theirs.items():
        if not name.endswith("num_batches_tracked"):
            ours = our_name(family, name, array.ndim, path)
            arrays[ours] = in_our_order(ours, array.astype(np.float32))
    try:
        settings = family.finish(arrays)
    except (KeyError, ValueError) as error:
        raise UserError(f"{path} does not hold a whole network. {READABLE}") from error
    for name in ("mean", "std"):
        arrays[f"constants.pixel_{name}"] = np.float32(255) * np.array(inputs[name], np.float32)
    _, height, width = map(int, inputs["input_size"])
    scaled = [math.floor(side / inputs["crop_pct"]) for side in (height, width)]
    resize = {"to": scaled, "mode": inputs["crop_mode"], "filter": inputs["interpolation"]}
    rule = Preparation((height, width, 3), "published", resize=resize)
    return Weights(arrays, settings, rule, class_names(inputs, len(arrays.get("params.body.head.bias", ()))))


def our_name(family: Family, name: str, axes: int, path: Path) -> str:
    if name in family.whole_names:
        return family.whole_names[name]
    layer, _, kind = name.rpartition(".")
    form = f"params.{{}}.{'scale' if axes == 1 else 'kernel'}" if kind == "weight" else KINDS.get(kind)
    if not form or not (ours := family.layer_name(layer)):
        raise UserError(f"{path} has weights named {name}. {READABLE}")
    return form.format(f"body.{ours}")


def in_our_order(name: str, array: np.ndarray) -> np.ndarray:
    """Turn filters from OIHW to HWIO, and dense weights likewise. timm writes some dense layers as 1x1 filters."""
    if not name.endswith("kernel"):
        return array
    is_dense = array.ndim == 2 or name.endswith(("expand.kernel", "reduce.kernel"))
    return array.reshape(len(array), -1).T if is_dense else array.transpose(2, 3, 1, 0)


def class_names(inputs: dict[str, Any], count: int) -> tuple[str, ...]:
    """Return the names that the model lists, or ImageNet's if it was last trained there, or else numbers."""
    if isinstance(listed := inputs.get("label_names"), list) and len(listed) == count:
        return tuple(map(str, listed))
    is_imagenet = count == 1000 and "in1k" in (inputs.get("tag") or "in1k")
    return tuple(IMAGENET_CLASSES.read_text().splitlines() if is_imagenet else map(str, range(count)))
