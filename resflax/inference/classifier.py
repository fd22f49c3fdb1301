"""A finished run, as something that classifies images."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from resflax.config.loading import accepted
from resflax.config.settings import COUNT
from resflax.data.files.images import UnreadableError
from resflax.data.inputs import Input, list_inputs, read_input
from resflax.hardware import Hardware
from resflax.models.build import build_network
from resflax.models.network import Variables
from resflax.models.weights import shaped_like
from resflax.ops.rules import Ops
from resflax.runs.weights import Weights
from resflax.runtime.devices import Devices
from resflax.runtime.threads import CORES, ahead
from resflax.training.evaluation import Evaluator, Logits, View, probabilities


class Prediction(NamedTuple):
    path: str | None
    """None for an image that was not given as a file."""
    label: str
    confidence: float
    top: list[tuple[str, float]]
    """The `top_k` likeliest classes with their probabilities, from the likeliest down."""


class Classifier:
    """`images`, for each method, is a file, a folder, a Pillow image, an array of one or many, or a list of these."""

    def __init__(
        self, model: ConfigDict, weights: Weights, views: list[View], hardware: Hardware, batch_size: int
    ) -> None:
        """`network` is built from the textbook ops, to differentiate or export. Scoring uses the hardware's fastest."""
        classes = len(weights.class_names)
        network, tuned = (build_network(model, classes, ops, np.float32) for ops in (Ops(), hardware.exact_ops))
        self.network, self.weights, self.views = network, weights, views
        self.class_names, self.image_shape = weights.class_names, weights.image_shape
        blank = jax.ShapeDtypeStruct((2, *self.image_shape), np.uint8)
        shapes = jax.eval_shape(lambda images: network.init(jax.random.key(0), images, train=False), blank)
        self.variables = shaped_like(dict(shapes), weights.arrays)
        self.params = self.variables["params"]
        self._devices = devices = Devices(jax.local_devices()[:1])
        self._evaluator = Evaluator(tuned, hardware, devices, batch_size, views)
        self._on_device = devices.put(self.variables)

    def predict(self, images: Any, top_k: int = 1) -> list[Prediction]:
        return list(self.predictions(images, top_k))

    def probabilities(self, images: Any) -> np.ndarray:
        """A row for each image, and a column for each of `class_names`."""
        return probabilities(self.logits(images))

    def logits(self, images: Any) -> np.ndarray:
        batches = [logits for _, logits in self.batches(images)]
        return np.concatenate([np.empty((0, len(self.class_names)), np.float32), *batches])

    def predictions(
        self, images: Any, top_k: int = 1, on_error: Callable[[UnreadableError], None] | None = None
    ) -> Iterator[Prediction]:
        """Like `predict`, but one at a time. With `on_error`, an unreadable file goes to it and the rest go on."""
        top_k = accepted("top_k", top_k, COUNT)
        for paths, logits in self.batches(images, on_error):
            ranking = np.argsort(-logits, axis=1, kind="stable")[:, :top_k]
            for path, chances, best in zip(paths, probabilities(logits), ranking, strict=True):
                top = [(self.class_names[c], float(chances[c])) for c in best]
                yield Prediction(path, *top[0], top)

    def batches(
        self, images: Any, on_error: Callable[[UnreadableError], None] | None = None
    ) -> Iterator[tuple[list[str | None], np.ndarray]]:
        """Paths and logits, a batch at a time. The next batches are decoded meanwhile."""
        inputs = list_inputs(images, self.image_shape)
        size = self._evaluator.size_for(len(inputs))

        def read(image: Input) -> tuple[str | None, np.ndarray | UnreadableError]:
            path = image if isinstance(image, str) else None
            try:
                return path, read_input(image, self.image_shape)
            except UnreadableError as error:
                return path, error

        def readable(results: Iterator[tuple[str | None, Any]]) -> Iterator[tuple[str | None, np.ndarray]]:
            for path, result in results:
                if not isinstance(result, UnreadableError):
                    yield path, result
                elif on_error:
                    on_error(result)
                else:
                    raise result

        with contextlib.closing(ahead(read, inputs, max(2 * size, 4 * CORES))) as results:
            good = readable(results)
            while batch := list(itertools.islice(good, size)):
                paths, pixels = zip(*batch, strict=True)
                yield list(paths), self.score(np.stack(pixels), size).mean

    def score(self, pixels: Any, size: int | None = None, variables: Variables | None = None) -> Logits:
        """For NHWC bytes that have `image_shape` already."""
        return self._evaluator.logits(self._devices.put(variables) if variables else self._on_device, pixels, size=size)

    def export(self, path: str | os.PathLike[str]) -> float:
        """Write an `.onnx` or `.safetensors` file, and return the largest error in its logits."""
        from resflax.inference.export import export

        return export(self, path)
