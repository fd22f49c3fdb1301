"""`resflax.load`: opens trained weights as a classifier."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from flax.errors import FlaxError

from resflax import hardware
from resflax.config import release
from resflax.config.loading import saved_config
from resflax.errors import UserError
from resflax.inference.classifier import Classifier
from resflax.models.weights import Weights
from resflax.runs import identity
from resflax.runs.details import load_details
from resflax.runs.folder import RunFolder
from resflax.runs.identity import Record
from resflax.runs.location import Location
from resflax.runs.migration import migrated
from resflax.runs.saved_code import Permission, settings_with_code
from resflax.runs.sources import file_of, read_file
from resflax.runs.weights import load_kept, load_weights, saved_record


def load(
    source: str | os.PathLike[str],
    trust_code: bool = False,
    epoch: int | None = None,
    *,
    model: Any = None,
    block: Any = None,
) -> Classifier:
    """Open a finished run's folder, one of a run's kept epochs, a `.safetensors` file or a name on the hub.

    The source may be a stranger's, so a model or block that it names by import path is imported only if `trust_code`.
    One that the run was given as an object is passed in again, as `model` or `block`.
    """
    return load_with(source, epoch, Permission(trust_code, objects={"model.name": model, "model.block": block}))


def load_with(source: str | os.PathLike[str], epoch: int | None, permission: Permission) -> Classifier:
    hardware.share_gpu()
    hardware.prepare_process()
    place = Location.of(source)
    if file := file_of(os.fspath(source)):
        if epoch is not None:
            raise UserError(f"{place} is one file of weights. To choose an epoch, give the run's folder.")
        weights = read_file(file)
        return Classifier(saved_config(model_settings({"settings": weights.settings}, permission)), weights)
    folder = RunFolder(place)
    return from_run(folder, load_weights(folder) if epoch is None else load_kept(folder, epoch), permission)


def from_run(folder: RunFolder, weights: Weights, permission: Permission) -> Classifier:
    """Put `weights` from the run in `folder` into its network, if the code is still that run's model."""
    record = saved_record(folder)
    settings = model_settings(record, permission)
    config, edited = saved_config(settings), edited_code(record, settings)
    if edited and not still_agrees(lambda: Classifier(config, load_weights(folder)), folder):
        raise UserError(
            f"{edited[0]} has been edited, and is no longer the model of {folder.path}. Put it back as it was."
        )
    return Classifier(config, weights)


def model_keys(record: Record) -> list[str]:
    has_blocks = record["settings"].get("model.name", "resnet") in ("resnet", "convnext", "vit")
    return ["model.name", "model.block"] if has_blocks else ["model.name"]


def model_settings(record: Record, permission: Permission) -> dict[str, Any]:
    return settings_with_code(record, permission, only=model_keys(record))


def edited_code(record: Record, settings: dict[str, Any]) -> list[str]:
    """Name the code of the model, the user's or resflax's own, that is not as it was when the run trained."""
    now = identity.code_fingerprints({key: settings[key] for key in model_keys(record)})
    saved = migrated(record, {"settings": settings, "code_fingerprints": now})
    edits, saved_edits = release.edits(), saved["resflax_edits"]
    files = [name for name in {**edits, **saved_edits} if name.startswith(("models/", "ops/"))]
    return [
        *(record["settings"][key] for key in now if now[key] != saved["code_fingerprints"].get(key)),
        *(f"resflax/{name}" for name in files if edits.get(name) != saved_edits.get(name)),
    ]


def still_agrees(final_classifier: Callable[[], Classifier], folder: RunFolder) -> bool:
    """Return True if the run's example image gets the logits that the run saved, as it does after a harmless edit."""
    details = load_details(folder.path)
    try:
        logits = final_classifier().logits(details["example"][None])[0]
        return np.allclose(logits, details["example_logits"], 1e-4, 1e-4)
    except (KeyError, TypeError, ValueError, FlaxError):
        return False
