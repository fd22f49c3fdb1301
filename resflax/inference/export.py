"""Writes a classifier as a file for other programs, once the file has been seen to give the classifier's answers."""

import json
import os
from pathlib import PurePath

import jax
import jax.numpy as jnp
import numpy as np

from resflax import __version__
from resflax.data.resizing import preprocessing
from resflax.errors import UserError, first_line
from resflax.inference.classifier import Classifier
from resflax.models.weights import read_safetensors, shaped_like
from resflax.ops.arrays import Features, Images
from resflax.runs.location import Location
from resflax.training.evaluation import eval_step, show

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
    content, found = writers[ending](classifier, images)
    expected = classifier.view_logits(images).mean
    error = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    if not error <= TOLERANCE * max(np.abs(expected).max(), 1):
        raise UserError(
            f"The exported logits differ from the model's by {error:.2g}, so {path} was not written."
            " When it is not training, a model must treat each image apart from the others in its batch."
        )
    Location.of(path).write(content)
    return error


def answer(classifier: Classifier, variables: dict[str, object], images: Images) -> Features:
    """Compute the mean logits over the views, as `Evaluator` does, in one pure function."""
    views = jnp.concatenate([show(images, view) for view in classifier.views])
    logits = eval_step(classifier.network, variables, views)
    return logits.reshape(len(classifier.views), len(images), -1).mean(axis=0) if len(classifier.views) > 1 else logits


def as_safetensors(classifier: Classifier, images: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Return the file's bytes, and the logits that it gives for `images`."""
    content = classifier.weights.to_bytes()
    variables = shaped_like(classifier.variables, read_safetensors(content, "The export")[0])
    return content, classifier.view_logits(images, variables).mean


def as_onnx(classifier: Classifier, images: np.ndarray) -> tuple[bytes, np.ndarray]:
    try:
        import onnxruntime

        from resflax.inference.onnx.graph import to_onnx
    except ModuleNotFoundError as error:
        raise UserError(f"Writing ONNX needs {error.name}. Install resflax's `onnx` extra.") from error

    arrays = classifier.weights.arrays

    def outputs(images: Images) -> dict[str, Features]:
        logits = answer(classifier, shaped_like(classifier.variables, arrays), images)
        return {"logits": logits, "probabilities": jax.nn.softmax(logits)}

    shape = classifier.image_shape
    metadata = {"class_names": json.dumps(classifier.class_names), "image_shape": json.dumps(shape)}
    content = to_onnx(outputs, shape, metadata | preprocessing(shape), __version__).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        batches = np.split(images, np.cumsum(CHECKED_BATCHES)[:-1])
        return content, np.concatenate([session.run(["logits"], {"images": batch})[0] for batch in batches])
    except Exception as error:  # Its exceptions share no base class.
        raise UserError(f"onnxruntime cannot run this model, so nothing was written: {first_line(error)}") from error
