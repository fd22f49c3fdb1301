"""Writes a classifier as a file for other programs, once the file has been seen to give the classifier's answers."""

import functools
import json
import os
from pathlib import PurePath

import jax.numpy as jnp
import numpy as np

from resflax import __version__
from resflax.errors import UserError, first_line
from resflax.inference.classifier import Classifier
from resflax.models.build import build_network
from resflax.models.network import Network, Variables
from resflax.models.weights import read_safetensors, shaped_like
from resflax.ops.arrays import Features, Images
from resflax.runs.location import Location
from resflax.training.evaluation import View, eval_step, is_unsure, show

CHECKED_BATCHES = (1, 5)
TOLERANCE = 1e-4
"""As a share of the largest logit, or of one if that is more."""


def export(classifier: Classifier, path: str | os.PathLike[str]) -> float:
    """Write `classifier` to `path`, and return the largest error in the file's logits."""
    writers = {".onnx": as_onnx, ".safetensors": as_safetensors}
    if (ending := PurePath(path).suffix.lower()) not in writers:
        raise UserError(f"{path} must end in .onnx or .safetensors, which chooses the format.")
    images = np.random.default_rng(0).integers(
        256, size=(sum(CHECKED_BATCHES), *classifier.image_shape), dtype=np.uint8
    )
    expected = classifier.view_logits(images).mean
    content, found = writers[ending](classifier, images)
    error = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    if not error <= TOLERANCE * max(np.abs(expected).max(), 1):
        raise UserError(
            f"The exported logits differ from the model's by {error:.2g}, so {path} was not written."
            " When it is not training, a model must treat each image apart from the others in its batch."
        )
    Location.of(path).write(content)
    return error


def answer(network: Network, views: list[View], margin: float | None, variables: Variables, images: Images) -> Features:
    """Compute the mean logits over the views, as `Evaluator` does, in one pure function. It takes every view anyway."""
    logits = eval_step(network, variables, jnp.concatenate([show(images, view) for view in views]))
    if len(views) == 1:
        return logits
    logits = logits.reshape(len(views), len(images), -1)
    plain, mean = logits[0], logits.mean(axis=0)
    return jnp.where(is_unsure(plain, margin)[:, None], mean, plain) if margin else mean


def as_safetensors(classifier: Classifier, images: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Return the file's bytes, and the logits that it gives for `images`."""
    content = classifier.weights.to_bytes()
    variables = shaped_like(classifier.variables, read_safetensors(content, "The export")[0])
    return content, classifier.view_logits(images, variables).mean


def as_onnx(classifier: Classifier, images: np.ndarray) -> tuple[bytes, np.ndarray]:
    try:
        import onnxruntime

        from resflax.inference.onnx.graph import to_onnx
        from resflax.inference.onnx.optimize import export_ops, optimized
    except ModuleNotFoundError as error:
        raise UserError(f"Writing ONNX needs {error.name}. Install resflax's `onnx` extra.") from error

    network = build_network(classifier.config.model, len(classifier.class_names), export_ops(), jnp.float32)
    variables = shaped_like(classifier.variables, classifier.weights.arrays)
    metadata = {"class_names": json.dumps(classifier.class_names)} | classifier.preparation.metadata()
    logits_of = functools.partial(answer, network, classifier.views, classifier.config.test.margin, variables)
    model = to_onnx(logits_of, classifier.image_shape, metadata, __version__)
    try:
        content = optimized(model).SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        batches = np.split(images, np.cumsum(CHECKED_BATCHES)[:-1])
        return content, np.concatenate([session.run(["logits"], {"images": batch})[0] for batch in batches])
    except Exception as error:  # Its exceptions share no base class.
        raise UserError(f"onnxruntime cannot run this model, so nothing was written: {first_line(error)}") from error
