"""`resflax.load`: opens a finished run as a classifier."""

import os
from collections.abc import Callable

import numpy as np
from flax.errors import FlaxError
from ml_collections import ConfigDict

from resflax import hardware
from resflax.config import user_code
from resflax.config.loading import checked, nest
from resflax.config.settings import is_import_path, with_defaults
from resflax.errors import UserError
from resflax.inference.classifier import Classifier
from resflax.runs.details import load_details
from resflax.runs.display import say
from resflax.runs.folder import Record, RunFolder
from resflax.runs.location import Location
from resflax.runs.weights import finished_run, load_weights
from resflax.training.evaluation import eval_batch_size, views_of


def load(workdir: str | os.PathLike[str], trust_code: bool = False) -> Classifier:
    """The network of the finished run in `workdir`, with the weights and the test-time views that it was scored with.

    The folder may be a stranger's, so a model or block that it names by import path is imported only if `trust_code`.
    """
    folder = RunFolder(Location.of(workdir))
    record, _ = finished_run(folder)
    config = settings_of(record)
    named = [config.model.name, *[config.model.block] * (config.model.name == "resnet")]
    if (paths := [*filter(is_import_path, named)]) and not trust_code:
        raise UserError(
            f"{folder.path} names code of its own ({', '.join(paths)})."
            " To import it, pass --trust-code, or trust_code=True in Python."
        )
    hardware.prepare_process()
    weights, device = load_weights(folder, say), hardware.detect("float32", config.deterministic)
    size = eval_batch_size(device, weights.image_shape, config.train.batch_size // config.train.accumulate)

    def build() -> Classifier:
        return Classifier(config.model, weights, views_of(config.test.mirror, config.test.shift), device, size)

    edited = [path for path in paths if user_code.code_fingerprint(path) != record["code_fingerprints"].get(path)]
    if edited and not still_agrees(build, folder):
        raise UserError(
            f"{edited[0]} has been edited, and is no longer the model of {folder.path}. Put it back as it was."
        )
    return build()


def settings_of(record: Record) -> ConfigDict:
    """A run's config. One that was given arrays has no source."""
    settings = with_defaults(record["settings"])
    return checked(nest(settings | {"data.source": settings["data.source"] or "arrays"}))


def still_agrees(build: Callable[[], Classifier], folder: RunFolder) -> bool:
    """A module is often edited elsewhere than in its model. Then the run's example image gives the same logits."""
    details = load_details(folder.path)
    try:
        return np.allclose(build().logits(details["example"][None])[0], details["example_logits"], 1e-4, 1e-4)
    except (KeyError, TypeError, ValueError, FlaxError):
        return False
