"""Reads a ResNet that timm or torchvision trained on ImageNet, with no PyTorch."""

import json
import re
from pathlib import Path

import numpy as np

from resflax.data.preparation import Preparation
from resflax.errors import OutageError, UserError, first_line, is_outage
from resflax.models.weights import Arrays, Weights

FILE = "model.safetensors"
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "input_size": (3, 224, 224)}
NORM = {"weight": "params.{}.scale", "bias": "params.{}.bias"}
NORM |= {"running_mean": "batch_stats.{}.mean", "running_var": "batch_stats.{}.variance"}
ONLY_PLAIN = "Only plain ResNets in timm's or torchvision's layout can be read, such as timm/resnet18.a1_in1k."


def download(name: str) -> Path:
    """Fetch a hub model's weights and `config.json`, or find them in the cache, and return the weights' path."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    def fetch(file: str) -> Path:
        if isinstance(cached := try_to_load_from_cache(name, file), str):
            return Path(cached)
        # With no network this fails at once, where the download would keep trying for half a minute.
        get_hf_file_metadata(hf_hub_url(name, file), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hf_hub_download(name, file))

    try:
        description(fetch("config.json"), name)  # Refuse another architecture before downloading it.
        return fetch(FILE)
    except UserError:
        raise
    except Exception as error:  # The hub's client passes on the exceptions of its own libraries.
        raise (OutageError if is_outage(error) else UserError)(
            f"{name} is not a file or folder here, and the Hugging Face hub did not give it: {first_line(error)}\n"
            f"Check the name. With no network, get its {FILE} on another machine, and give that file's path."
        ) from error


def description(path: Path, name: object) -> dict[str, tuple[float, ...]]:
    """Return how the network's inputs were prepared: as timm's `config.json` says, or in ImageNet's usual way."""
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON. Download it again.") from error
    # Some variants have the very same weights' names and shapes, and differ only in what they compute.
    if not re.fullmatch(r"resnet\d+", architecture := config.get("architecture", "resnet18")):
        raise UserError(f"{name} is a {architecture}. {ONLY_PLAIN}")
    return IMAGENET | config.get("pretrained_cfg", {})


def convert(theirs: Arrays, path: Path) -> Weights:
    """Rename the arrays, turn filters from OIHW to HWIO, and tell the architecture from what is there."""
    inputs, arrays = description(path.with_name("config.json"), path), {}
    for name, array in theirs.items():
        if not name.endswith("num_batches_tracked"):
            array = array.astype(np.float32)
            arrays[our_name(name, path)] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
    for name in [name for name in arrays if name.endswith(".mean")]:
        arrays[name.removesuffix("mean") + "updates"] = np.zeros((), np.float32)
    for name in ("mean", "std"):
        arrays[f"constants.pixel_{name}"] = np.float32(255) * np.array(inputs[name], np.float32)
    blocks = [
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", name)) for name in theirs) for stage in "1234"
    ]
    if not all(blocks):
        raise UserError(f"{path} does not have a ResNet's four stages. {ONLY_PLAIN}")
    convs, is_even = 2 + ("layer1.0.conv3.weight" in theirs), len({*blocks}) == 1
    settings = {
        "model.stem": "imagenet",
        "model.block": "bottleneck" if convs == 3 else "residual",
        "model.widths": [len(theirs[f"layer{stage}.0.conv1.weight"]) for stage in "1234"],
        "model.depth": convs * sum(blocks) + 2 if is_even else None,
        "model.blocks": None if is_even else blocks,
        **dict.fromkeys(["model.projection", "model.projection_norm", "model.even_padding"], True),
    }
    side = int(inputs["input_size"][-1])
    return Weights(
        arrays, settings, Preparation((side, side, 3), "crop"), tuple(map(str, range(len(theirs.get("fc.weight", ())))))
    )


def our_name(name: str, path: Path) -> str:
    layer, _, kind = name.rpartition(".")
    if in_block := re.fullmatch(r"layer(\d)\.(\d+)\.(conv\d|bn\d|downsample\.[01])", layer):
        stage, index, part = in_block.groups()
        part = {"downsample.0": "projection", "downsample.1": "projection_norm"}.get(part, part.replace("bn", "norm"))
        layer = f"stage{stage}_block{int(index) + 1}.{part}"
    else:
        layer = {"conv1": "stem_conv", "bn1": "stem_norm", "fc": "head"}.get(layer, "")
    kinds = NORM if "norm" in layer else {"weight": "params.{}.kernel", "bias": "params.{}.bias"}
    if not layer or kind not in kinds:
        raise UserError(f"{path} has weights named {name}. {ONLY_PLAIN}")
    return kinds[kind].format(f"body.{layer}")
