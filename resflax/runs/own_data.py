"""Finds the data that a run was trained on."""

from pathlib import Path

from resflax.config.loading import saved_config
from resflax.data.dataset import Dataset
from resflax.data.preparation import Preparation
from resflax.data.shapes import Wanted
from resflax.data.sources import load_dataset
from resflax.errors import UserError
from resflax.runs.identity import Record
from resflax.runs.migration import settings_of


def data_source(record: Record) -> str:
    """Return where the run found its data or, if it is no longer there, the same path as typed."""
    typed, place = record["settings"]["data.source"], record.get("data_path")
    if typed is None:
        raise UserError("The run was given its data as arrays, which are not in its folder.")
    if place and Path(place).exists():
        return place
    if place and not Path(typed).expanduser().exists():
        raise UserError(f"The run's data is no longer at {place}.")
    return typed


def own_data(record: Record) -> Dataset:
    """Load the run's data, split as the run split it, and refuse it if it has changed."""
    config, rule = saved_config(settings_of(record) | {"data.source": data_source(record)}), Preparation.of(record)
    data = load_dataset(config.data, wanted=Wanted(trained_on=rule.shape if config.init_from else None, saved=rule))
    if (data.fingerprint, [*data.class_names]) != (record["data_fingerprint"], record["class_names"]):
        raise UserError(f"{config.data.source} is no longer the data that the run was trained on.")
    return data
