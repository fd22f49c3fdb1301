"""What a run says about itself before it starts."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np

from resflax import hardware
from resflax.config import user_code
from resflax.config.loading import flatten, unread
from resflax.config.settings import SETTINGS
from resflax.data.dataset import Dataset, list_some
from resflax.data.files.stored import Files
from resflax.models.pretrained.transfer import Start, fitted, layer_of
from resflax.models.weights import by_name
from resflax.runs.display import as_text
from resflax.runs.location import Location
from resflax.runtime.log import say, warn
from resflax.training.class_metrics import is_uneven
from resflax.training.initialize import count_parameters, state_shapes
from resflax.training.task import Task


def announce_data(data: Dataset, offer_weights: bool) -> None:
    """Show the data's notes and, if its classes are uneven, their counts. Of many, only the largest and smallest."""
    for note in data.notes:
        warn(note)
    if not is_uneven(data.train.labels):
        return
    counts = {name: np.bincount(y, minlength=len(data.class_names)) for name, (_, y) in data.splits().items()}
    order = np.argsort(-counts["train"], kind="stable")
    rows = [[data.class_names[c], *(f"{count[c]:,}" for count in counts.values())] for c in order]
    if len(rows) > 21:
        rows[10:-10] = [[f"({len(rows) - 20:,} more)", *[""] * len(counts)]]
    offer = " To make each count alike in training, set loss.class_weights=balanced." if offer_weights else ""
    say(f"The classes are uneven.{offer}")
    say(as_text([["class", *counts], *rows], words=[0]))


def announce(task: Task, folder: Location) -> None:
    config, data, device = task.config, task.data, task.hardware
    sizes = ", ".join(f"{len(split.labels):,} {name}" for name, split in data.splits().items() if len(split.labels))
    devices = f"{task.devices.count} x {device.name}" if task.devices.count > 1 else device.name
    processes = f" ({jax.process_count()} processes)" if jax.process_count() > 1 else ""
    say(
        f"{config.name} on {devices}{processes} in {jnp.dtype(device.dtype).name}:"
        f" {count_parameters(task):,} parameters;"
        f" {sizes} images of {'x'.join(map(str, data.image_shape))} in {len(data.class_names)} classes"
    )
    if isinstance(data.train.images, Files):
        say(f"The classes are {list_some([*data.class_names], most=12)}.")
    if config.init_from and not config.continue_from:
        frozen = f" and its {config.train.freeze} frozen" if config.train.freeze else ""
        say(f"Starting from {config.init_from}, with {'its own' if config.train.keep_head else 'a new'} head{frozen}.")
        if task.pretrained and task.pretrained.is_partial:
            announce_matches(task, task.pretrained)
    if task.streams:
        say("The images stream to the device, a few batches at a time.")
    if config.test.preview and config.test.preview < len(data.test.labels) and not data.validation:
        say(f"Epochs before the last are scored on {config.test.preview:,} of the test images.")
    if warning := hardware.unused_gpu_warning():
        warn(warning)
    if ignored := [*unread(config), *unread_by_objective(task)]:
        warn(f"These settings have no effect on this run: {', '.join(ignored)}.")
    if ignores_sown_losses(task):
        warn("The model sows `losses`, which only a train.objective of your own would add to the loss.")
    epochs = "1 epoch" if config.train.epochs == 1 else f"{config.train.epochs} epochs"
    say(f"{epochs} at batch {config.train.batch_size}, saving to {folder}")


def announce_matches(task: Task, start: Start) -> None:
    """List the layers that take trained weights, those that start fresh, and the trained ones that have no place."""
    shapes, head = by_name(state_shapes(task).variables), task.layers[-1].name
    taken = jax.eval_shape(lambda: fitted(shapes, start, head)).keys()
    lists = {"Matched": taken, "Starting fresh": shapes.keys() - taken, "Left out": start.arrays.keys() - taken}
    for title, names in lists.items():
        layers = {layer_of(name).removeprefix("body.") for name in names if layer_of(name) not in ("", head)}
        counts = collections.Counter(re.sub(r"(stage\d+_)?block\d+", "*", layer) for layer in sorted(layers))
        listed = ", ".join(f"{layer} ({count})" if "*" in layer else layer for layer, count in counts.items())
        say(f"{title}: {listed or 'nothing'}.")


def unread_by_objective(task: Task) -> list[str]:
    """Return the changed `loss` settings that the user's objective does not ask for."""
    if task.config.train.objective is None:
        return []
    objective = user_code.resolve(task.config.train.objective)
    return [
        key
        for key, value in flatten(task.config).items()
        if key.startswith("loss.") and value != SETTINGS[key].default
        if not user_code.declared(objective, dict.fromkeys(["loss", key.removeprefix("loss.")]))
    ]


def ignores_sown_losses(task: Task) -> bool:
    model = task.config.model
    if task.config.train.objective is not None or not any(map(user_code.is_code, (model.name, model.block))):
        return False
    images = jax.ShapeDtypeStruct((2, *task.data.image_shape), jnp.uint8)
    return "losses" in hardware.eval_shape(lambda x: task.network.init(jax.random.key(0), x, True), images)
