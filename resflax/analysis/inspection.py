"""Looks into a trained network, for the report. It runs in one process, on NumPy weights."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from resflax.analysis.saliency import grad_cam
from resflax.data.dataset import Dataset, Split
from resflax.data.files.stored import Files
from resflax.hardware import Hardware
from resflax.models.anatomy import Layer, kernel_of, watching
from resflax.models.network import Network, Variables
from resflax.ops.arrays import Images
from resflax.runs.details import Details
from resflax.runtime.devices import on_host
from resflax.training.compiled import gradient_sizes
from resflax.training.evaluation import probabilities, row_blocks
from resflax.training.initialize import init_state
from resflax.training.task import Task, per_task

MISTAKES = 24
MAX_FILTERS = 64
Look = Callable[..., dict[str, jax.Array]]
"""`look_inside`, compiled for one network."""


def compiled_look(network: Network, hardware: Hardware) -> Look:
    return hardware.jit_one_off(functools.partial(look_inside, network.clone(dtype=jnp.float32)))


@per_task
def look_for(task: Task) -> Look:
    """A study's runs share a task, and so trace this once."""
    return compiled_look(task.network, task.hardware)


def gather_details(
    look: Look,
    weights: Variables,
    data: Dataset,
    split: str,
    logits: np.ndarray,
    layers: list[Layer],
) -> Details:
    """Collect what the report shows of a network with `weights`, whose `logits` on `split` are given."""
    examples = data.splits()[split]
    predicted = predictions(examples, logits)
    # One program serves any number of mistakes, so that it is compiled once.
    shown = np.resize(np.append(predicted["mistakes"], 0), MISTAKES)
    inputs = weights, examples.images[:1], examples.images[shown], predicted["predicted"][shown]
    try:
        inside = on_host(look(*inputs))
    except (jax.errors.UnexpectedTracerError, NotImplementedError, ValueError):
        inside = {}  # The layers are within nn.remat or the like, where they cannot be watched or differentiated.
    if "mistake_maps" in inside:
        inside["mistake_maps"] = inside["mistake_maps"][: len(predicted["mistakes"])]
    return {
        "split": np.array(split),
        "split_sha256": np.array(examples.add_to(hashlib.sha256()).hexdigest()),
        **predicted,
        "example": examples.images[0],
        "example_logits": logits[0],
        **inside,
        "layer_names": np.array([layer.name for layer in layers], str),
        "layer_outputs": np.array(["x".join(map(str, layer.output)) for layer in layers], str),
        "layer_parameters": np.array([layer.parameters for layer in layers]),
        "layer_flops": np.array([layer.flops for layer in layers]),
    }


def with_training_sample(data: Dataset) -> Dataset:
    """Cut the training set down, for the report of a run that has no other images to show."""
    return dataclasses.replace(data, train=data.train.take(slice(0, None, max(len(data.train.labels) // 1000, 1))))


def gradient_details(task: Task, weights: Variables) -> Details:
    """Measure each layer's gradient at the initial weights and at `weights`. This takes one more compilation."""
    start, end = (gradient_sizes(task, variables) for variables in (init_state(task).variables, weights))
    names = [layer.name for layer in task.layers if f"{layer.name}.kernel" in start]
    return {
        "gradient_layers": np.array(names, str),
        "gradient_sizes": np.array([[sizes[f"{name}.kernel"] for name in names] for sizes in (start, end)]),
    }


def predictions(examples: Split, logits: np.ndarray) -> Details:
    """Return each example's label and prediction, and the mistakes that were made with most confidence."""
    predicted = logits.argmax(axis=1)
    confidence = np.concatenate([probabilities(logits[rows]).max(axis=1) for rows in row_blocks(logits)])
    wrong = np.flatnonzero(predicted != examples.labels)
    mistakes = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
    files = {"mistake_files": examples.images.paths[mistakes].astype(str)} if isinstance(examples.images, Files) else {}
    return files | {
        "labels": examples.labels,
        "predicted": predicted.astype(np.int32),
        "mistakes": mistakes,
        "mistake_confidence": confidence[mistakes],
        "mistake_images": examples.images[mistakes],
    }


def look_inside(
    network: Network, weights: Variables, example: Images, mistakes: Images, classes: jax.Array
) -> dict[str, jax.Array]:
    maps = grad_cam(network, weights, mistakes, classes)
    return first_convolution(network, weights, example) | ({} if maps is None else {"mistake_maps": maps})


class FoundError(Exception):
    """Ends a trace of the network once the layer that was sought has run."""


def first_convolution(network: Network, weights: Variables, image: Images) -> dict[str, jax.Array]:
    """Return the first convolution's filters and what they make of `image`, or nothing if the network has none."""
    found: dict[str, jax.Array] = {}

    def see(module: nn.Module, output: jax.Array) -> None:
        kernel = kernel_of(module)
        if kernel is not None and kernel.ndim == output.ndim == 4:
            found.update(filters=kernel[..., :MAX_FILTERS], feature_maps=output[0, ..., :MAX_FILTERS])
            raise FoundError

    with watching(see), contextlib.suppress(FoundError):
        network.apply(weights, image, train=False)
    return found
