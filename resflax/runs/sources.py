"""Finds trained weights by what the user typed: a run, a file, a folder of timm's or a name on the hub."""

import re
from pathlib import Path

from resflax.errors import UserError
from resflax.models.pretrained import hub, timm
from resflax.models.weights import METADATA, Weights, read_safetensors
from resflax.runs.folder import RunFolder
from resflax.runs.location import Location
from resflax.runs.weights import load_weights


def read_source(source: str) -> Weights:
    """Read a run's final weights, or a file of them."""
    place = Location.of(source)
    if file := file_of(source):
        return read_file(file)
    if not place.names():
        raise UserError(
            f"{source} does not exist. Give a run, a .safetensors file or a name like timm/resnet18.a1_in1k."
        )
    return load_weights(RunFolder(place))


def file_of(source: str) -> Location | None:
    """Return the file of weights that `source` stands for, fetching it from the hub if need be, or None for a run."""
    place = Location.of(source)
    if file := next((file for file in (place, place / timm.FILE) if file.is_file()), None):
        is_export_within_run = file != place and (place / "metrics.jsonl").is_file()
        return None if is_export_within_run else file
    # A mistyped path, such as runs/frist, has the form of a name on the hub too.
    owner = source.partition("/")[0]
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not source.endswith(".safetensors")
    if not is_name or place.names() or owner == "runs" or (owner != "timm" and Path(owner).exists()):
        return None
    return Location.of(hub.download(source))


def read_file(file: Location) -> Weights:
    arrays, metadata = read_safetensors(file.read() or b"", file)
    return (
        Weights.from_metadata(arrays, metadata)
        if metadata.keys() >= {*METADATA}
        else timm.convert(arrays, Path(file.path))
    )
