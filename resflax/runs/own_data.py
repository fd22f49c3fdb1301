"""Finds the data that a run was trained on."""

from pathlib import Path

from resflax.data.dataset import Dataset
from resflax.data.shapes import Wanted
from resflax.data.sources import load_dataset
from resflax.errors import UserError
from resflax.inference.load import settings_of
from resflax.runs.folder import Record


def own_data(record: Record) -> Dataset:
    """Split as the run split it, from where the run found it or else from the same path as typed."""
    if record["settings"]["data.source"] is None:
        raise UserError("The run was given its data as arrays, which are not in its folder.")
    config = settings_of(record)
    if (place := record.get("data_path")) and Path(place).exists():
        config.data.source = place
    elif place and not Path(config.data.source).expanduser().exists():
        raise UserError(f"The run's data is no longer at {place}.")
    wanted = Wanted(trained_on=tuple(record["image_shape"])) if config.init_from else None
    data = load_dataset(config.data, wanted=wanted)
    if (data.fingerprint, [*data.class_names]) != (record["data_fingerprint"], record["class_names"]):
        raise UserError(f"{config.data.source} is no longer the data that the run was trained on.")
    return data
