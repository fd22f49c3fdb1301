"""Trained weights, as something that classifies images."""

import contextlib
import difflib
import functools
import itertools
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from resflax import hardware
from resflax.config.kinds import COUNT
from resflax.config.loading import accepted
from resflax.data.files.images import UnreadableError
from resflax.data.inputs import Input, list_inputs, read_input
from resflax.errors import UserError
from resflax.inference.features import EMBEDDING, flat_features, outputs_by_layer
from resflax.models.anatomy import init_variables
from resflax.models.build import build_network
from resflax.models.network import Variables
from resflax.models.weights import Arrays, Weights, by_name, shaped_like
from resflax.ops.rules import Ops
from resflax.runtime.devices import Devices
from resflax.runtime.threads import CORES, ahead
from resflax.training.class_metrics import balance, class_scores
from resflax.training.evaluation import Evaluator, Logits, Metrics, eval_batch_size, probabilities, views_of


class Prediction(NamedTuple):
    path: str | None
    """None for an image that was not given as a file."""
    label: str
    confidence: float
    top: list[tuple[str, float]]
    """The `top_k` likeliest classes with their probabilities, from the likeliest down."""


class Classifier:
    """A trained network that classifies images.

    `images`, for each method, is a file, a folder, a Pillow image, an array of one or many, or a list of these.
    Every method uses `variables` as they are when it is called, so they can be replaced or pruned.
    """

    def __init__(self, config: ConfigDict, weights: Weights) -> None:
        """Build `network` from the textbook ops, to differentiate or export. Evaluation uses the hardware's fastest."""
        self._weights, self.class_names, self.preparation = weights, weights.class_names, weights.preparation
        self.config, self.image_shape = config, weights.preparation.shape
        device, classes = hardware.detect("float32", config.deterministic), len(weights.class_names)
        self.network, tuned = (
            build_network(config.model, classes, ops, np.float32) for ops in (Ops(), device.exact_ops)
        )
        blank = jax.ShapeDtypeStruct((2, *self.image_shape), np.uint8)
        self._shapes = hardware.eval_shape(
            lambda images: init_variables(self.network, jax.random.key(0), images), blank
        )
        self.variables = shaped_like(self._shapes, jax.tree.map(read_only, self._fitting(weights.arrays)))
        self.views = views_of(config.test.mirror, config.test.shift)
        size = eval_batch_size(device, self.image_shape, config.train.batch_size // config.train.accumulate)
        self._devices = Devices(jax.local_devices()[:1])
        self._make_evaluator = functools.partial(Evaluator, tuned, device, self._devices, size)
        self._evaluator = self._make_evaluator(self.views, config.test.margin)
        self._feature_evaluators: dict[str, Evaluator] = {}
        self._placed: dict[str, tuple[np.ndarray, jax.Array]] = {}

    @property
    def params(self) -> dict[str, Any]:
        return self.variables["params"]

    @params.setter
    def params(self, params: dict[str, Any]) -> None:
        self.variables = {**self.variables, "params": params}

    @property
    def weights(self) -> Weights:
        """The current variables by name, with what a file needs to describe them."""
        arrays, like = self._fitting(by_name(self.variables)), by_name(self._shapes)
        return self._weights._replace(arrays={name: np.asarray(arrays[name], like[name].dtype) for name in arrays})

    def fingerprint_parts(self) -> list[Any]:
        """Return what counts towards the identity of a run whose code holds this classifier, such as a teacher."""
        margin = [self.config.test.margin] if self.config.test.margin else []
        return [self.network, self.variables, self.class_names, [tuple(view) for view in self.views], *margin]

    def predict(self, images: Any, top_k: int = 1) -> list[Prediction]:
        return list(self.predictions(images, top_k))

    def probabilities(self, images: Any) -> np.ndarray:
        """Return a row for each image, and a column for each of `class_names`."""
        return probabilities(self.logits(images))

    def logits(self, images: Any) -> np.ndarray:
        batches = [logits.mean for _, logits in self.batches(images)]
        return np.concatenate([np.empty((0, len(self.class_names)), np.float32), *batches])

    @functools.cached_property
    def _layer_shapes(self) -> dict[str, tuple[int, ...]]:
        blank = jax.ShapeDtypeStruct((2, *self.image_shape), np.uint8)
        outputs = hardware.eval_shape(
            lambda *inputs: OrderedDict(outputs_by_layer(self.network, *inputs)), self._shapes, blank
        )
        return {name: output.shape[1:] for name, output in outputs.items()}

    @property
    def layer_names(self) -> list[str]:
        """The layers and blocks whose outputs `features` can give, in the order in which they finish."""
        return [name for name in self._layer_shapes if name != EMBEDDING]

    def features(self, images: Any, layer: str | None = None) -> np.ndarray:
        """Return each image's embedding, which is what the head receives, or else the output of `layer`."""
        shapes = self._layer_shapes
        name = next((name for name in (layer or EMBEDDING, f"body.{layer}") if name in shapes), None)
        if name is None:
            close = difflib.get_close_matches(f"body.{layer}", self.layer_names, cutoff=0)
            raise UserError(f"There is no layer {layer}. `layer_names` lists them, such as {', '.join(close)}.")
        if name not in self._feature_evaluators:
            self._feature_evaluators[name] = self._make_evaluator(step=functools.partial(flat_features, name))
        inputs, variables = list_inputs(images, self.preparation, rounded=False), self._on_device()
        size, evaluator = self._evaluator.size_for(len(inputs)), self._feature_evaluators[name]
        batches = (pixels.astype(np.float32) for _, pixels in self._pixels(inputs, size))
        rows = [evaluator.logits(variables, pixels, size=size).plain.reshape(-1, *shapes[name]) for pixels in batches]
        return np.concatenate([np.empty((0, *shapes[name]), np.float32), *rows])

    def predictions(
        self, images: Any, top_k: int = 1, on_error: Callable[[UnreadableError], None] | None = None
    ) -> Iterator[Prediction]:
        """Yield each image's prediction. With `on_error`, an unreadable file goes to that and the rest go on."""
        top_k = accepted("top_k", top_k, COUNT)
        for paths, (_, logits) in self.batches(images, on_error):
            ranking = np.argsort(-logits, axis=1, kind="stable")[:, :top_k]
            for path, chances, best in zip(paths, probabilities(logits), ranking, strict=True):
                top = [(self.class_names[c], float(chances[c])) for c in best]
                yield Prediction(path, *top[0], top)

    def batches(
        self, images: Any, on_error: Callable[[UnreadableError], None] | None = None
    ) -> Iterator[tuple[list[str | None], Logits]]:
        """Yield paths and logits, a batch at a time. The next batches are decoded meanwhile."""
        inputs = list_inputs(images, self.preparation)
        size, variables = self._evaluator.size_for(len(inputs)), self._on_device()
        for paths, pixels in self._pixels(inputs, size, on_error):
            yield paths, self.view_logits(pixels, variables, size)

    def _pixels(
        self, inputs: list[Input], size: int, on_error: Callable[[UnreadableError], None] | None = None
    ) -> Iterator[tuple[list[str | None], np.ndarray]]:
        def read(image: Input) -> tuple[str | None, np.ndarray | UnreadableError]:
            path = image if isinstance(image, str) else None
            try:
                return path, read_input(image, self.preparation)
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
                yield list(paths), np.stack(pixels)

    def evaluate(self, images: Any, labels: Any) -> dict[str, Any]:
        """Return the `accuracy`, the `loss` and each class's scores. `labels` are class numbers or names."""
        labels, found = np.asarray(labels), [logits for _, logits in self.batches(images)]
        if labels.dtype.kind in "OU":
            numbers = {name: number for number, name in enumerate(self.class_names)}
            labels = np.array([numbers.get(label, -1) for label in labels.ravel()], np.int32)
        count, classes = sum(len(logits.mean) for logits in found), len(self.class_names)
        if (
            not count
            or labels.size != count
            or labels.dtype.kind not in "iu"
            or labels.min() < 0
            or labels.max() >= classes
        ):
            raise UserError(
                f"There are {count:,} images and {labels.size:,} labels."
                f" Give each image one of the class names, or a class number from 0 to {classes - 1}."
            )
        return self.metrics(Logits(*map(np.concatenate, zip(*found, strict=True))), labels.ravel().astype(np.int32))

    def metrics(self, logits: Logits, labels: np.ndarray) -> dict[str, Any]:
        (loss, accuracy), predicted = Metrics.of(logits.mean, labels), logits.mean.argmax(axis=1)
        metrics: dict[str, Any] = {"accuracy": accuracy, "loss": loss, "examples": len(labels)}
        if len(self.views) > 1:
            metrics["accuracy_without_tta"] = Metrics.of(logits.plain, labels).accuracy
        return metrics | balance(labels, predicted) | {"classes": class_scores(labels, predicted, self.class_names)}

    def view_logits(self, pixels: Any, variables: Variables | None = None, size: int | None = None) -> Logits:
        """Return the plain view's logits and the mean over the views, for NHWC bytes of `image_shape`."""
        if not self.class_names:
            raise UserError("This model was trained with no classes. Use its `features`, or fine-tune it by init_from.")
        return self._evaluator.logits(variables or self._on_device(), pixels, size=size)

    def export(self, path: str | os.PathLike[str]) -> float:
        """Write an `.onnx` or `.safetensors` file, and return the largest error in its logits."""
        from resflax.inference.export import export

        return export(self, path)

    def _on_device(self) -> Variables:
        """Return the current variables on the device, copying only the arrays that may have changed."""
        arrays, like = self._fitting(by_name(self.variables)), by_name(self._shapes)
        for name, array in arrays.items():
            is_writable = isinstance(array, np.ndarray) and array.flags.writeable
            if is_writable or name not in self._placed or self._placed[name][0] is not array:
                self._placed[name] = array, self._devices.put(np.asarray(array, like[name].dtype))
        return shaped_like(self._shapes, {name: placed for name, (_, placed) in self._placed.items()})

    def _fitting(self, arrays: Arrays) -> Arrays:
        """Return the network's arrays from among `arrays`, and refuse one that is missing or has another shape."""
        wanted = by_name(self._shapes)
        for name, like in wanted.items():
            if (shape := np.shape(arrays[name]) if name in arrays else "missing") != like.shape:
                raise UserError(f"The weights do not fit the model: {name} is {shape}, and must be {like.shape}.")
        return {name: arrays[name] for name in wanted}


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that refuses to be written to, since a change in place would not reach the device's copy."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
