"""`init_from`: a new run that starts from trained weights, with a new head."""

import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from resflax.config.loading import as_json, changed, checked, flatten
from resflax.config.settings import SETTINGS, with_defaults
from resflax.config.user_code import is_code, is_label
from resflax.data.shapes import Wanted
from resflax.errors import UserError
from resflax.models.pretrained import timm
from resflax.models.weights import Weights, read_safetensors, weights_sha256
from resflax.runs.folder import RunFolder
from resflax.runs.image_list import seen_by
from resflax.runs.location import Location
from resflax.runs.weights import load_weights
from resflax.runtime import hosts


class Pretrained:
    """Weights to fine-tune, and what they ask of a run. Opening them imports nothing that they name."""

    def __init__(self, source: str) -> None:
        try:
            found = hosts.broadcast_from_host0(lambda: as_message(source))
        except UserError as error:
            raise type(error)(f"init_from: {error}") from error
        self.source, self.arrays, self.settings = source, found["arrays"], with_defaults(found["settings"])
        self.seen: list[int] = found["seen"]
        self.sha256 = weights_sha256(self.arrays)
        self.wanted = Wanted(
            trained_on=tuple(found["image_shape"]), is_flexible=self.settings["model.stem"] == "imagenet"
        )

    def with_architecture(self, config: ConfigDict) -> ConfigDict:
        """Return `config` with the weights' architecture, which it may repeat and not contradict."""
        flat, taken = flatten(config), {}
        for key in [key for key, setting in SETTINGS.items() if setting.architecture]:
            ours, theirs = as_json(flat[key]), as_json(self.settings[key])
            if is_code(theirs) and (ours == theirs or callable(flat[key]) or (is_label(theirs) and is_code(ours))):
                continue
            if is_label(theirs):
                raise UserError(f"{self.source} was given the object {theirs}, which is not saved. Set {key} to it.")
            if is_code(theirs):
                raise UserError(f"{self.source} names code of its own. To import it, set {key}={theirs} yourself.")
            if ours not in (theirs, as_json(SETTINGS[key].default)):
                raise UserError(
                    f"{key} is {ours} in {config.name}, but {self.source} was trained with {self.settings[key]}."
                    " Leave the architecture to the weights, as --config=finetune does."
                )
            taken[key] = self.settings[key]
        return checked(changed(config, taken))


def as_message(source: str) -> dict[str, Any]:
    """Read the weights in a form that the first process can send to the others."""
    arrays, settings, rule, _ = read_source(source)
    return {"arrays": arrays, "settings": settings, "image_shape": [*rule.shape], "seen": seen_by(Location.of(source))}


def read_source(source: str) -> Weights:
    """Read a run folder, a safetensors file or a folder with timm's, or a name on the Hugging Face hub."""
    place = Location.of(source)
    for file in (place, place / timm.FILE):
        if file.is_file():
            return read_file(file)
    if place.names():
        return load_weights(RunFolder(place))
    # A mistyped path, such as runs/frist, has the form of a name on the hub too.
    owner = source.partition("/")[0]
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not source.endswith(".safetensors")
    if not is_name or (owner != "timm" and Path(owner).exists()):
        raise UserError(
            f"{source} does not exist. Give a run, a .safetensors file or a name like timm/resnet18.a1_in1k."
        )
    return read_file(Location.of(timm.download(source)))


def read_file(file: Location) -> Weights:
    arrays, metadata = read_safetensors(file.read() or b"", file)
    return (
        Weights.from_metadata(arrays, metadata) if "image_shape" in metadata else timm.convert(arrays, Path(file.path))
    )
