"""`init_from`: a new run that starts from trained weights, with a new head."""

import json
import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from resflax.config.loading import checked, flatten, nest
from resflax.config.settings import ARCHITECTURE, SETTINGS, is_import_path, with_defaults
from resflax.data.shapes import Wanted
from resflax.errors import UserError
from resflax.models.pretrained import timm
from resflax.models.weights import weights_sha256
from resflax.runs.display import say
from resflax.runs.folder import RunFolder
from resflax.runs.identity import as_json
from resflax.runs.image_list import seen_by
from resflax.runs.location import Location
from resflax.runs.weights import Weights, load_weights, read_safetensors
from resflax.runtime import hosts


class Pretrained:
    """The weights, and what they ask of a run. Opening them imports nothing that they name."""

    def __init__(self, source: str) -> None:
        try:
            found = hosts.broadcast_from_host0(lambda: as_message(source))
        except UserError as error:
            raise UserError(f"init_from: {error}") from error
        self.source, self.arrays, self.settings = source, found["arrays"], with_defaults(found["settings"])
        self.seen: list[int] = found["seen"]
        self.sha256 = weights_sha256(self.arrays)
        self.wanted = Wanted(
            trained_on=tuple(found["image_shape"]), is_flexible=self.settings["model.stem"] == "imagenet"
        )

    def with_architecture(self, config: ConfigDict) -> ConfigDict:
        """`config`, with the settings that the weights were made for. It may repeat them, and not contradict them."""
        flat = flatten(config)
        for key in ARCHITECTURE:
            ours, theirs = as_json([flat[key], self.settings[key]])
            if ours != theirs and is_import_path(theirs):
                raise UserError(f"{self.source} names code of its own. To import it, set {key}={theirs} yourself.")
            if ours not in (theirs, as_json(SETTINGS[key][0])):
                raise UserError(
                    f"{key} is {flat[key]} in {config.name}, but {self.source} was trained with {self.settings[key]}."
                    " Leave the architecture to the weights, as --config=finetune does."
                )
        return checked(nest(flat | {key: self.settings[key] for key in ARCHITECTURE}))


def as_message(source: str) -> dict[str, Any]:
    """What the first process reads, in a form that it can send to the others."""
    arrays, settings, shape, _ = read_source(source)
    return {"arrays": arrays, "settings": settings, "image_shape": [*shape], "seen": seen_by(Location.of(source))}


def read_source(source: str) -> Weights:
    """A run folder, a safetensors file or a folder with timm's, or a name on the Hugging Face hub."""
    place = Location.of(source)
    for file in (place, place / timm.FILE):
        if file.is_file():
            return read_file(file)
    if place.names():
        return load_weights(RunFolder(place), say)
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
    if "image_shape" not in metadata:
        return timm.convert(arrays, Path(file.path))
    return Weights(arrays, *(json.loads(metadata[name]) for name in Weights._fields[1:]))
