"""What a run says about itself before it starts."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax import hardware
from resflax.config.loading import unread
from resflax.data.dataset import list_some
from resflax.data.files.stored import Stored
from resflax.runs.display import say
from resflax.runs.folder import RunFolder
from resflax.training.compiled import Trainer


def announce(config: ConfigDict, trainer: Trainer, folder: RunFolder) -> None:
    data, device = trainer.data, trainer.hardware
    sizes = ", ".join(f"{len(split.labels):,} {name}" for name, split in data.splits().items())
    devices = f"{trainer.devices.count} x " * (trainer.devices.count > 1) + device.name
    processes = f" ({jax.process_count()} processes)" * (jax.process_count() > 1)
    say(
        f"{config.name} on {devices}{processes} in {jnp.dtype(device.dtype).name}: {trainer.parameters:,} parameters;"
        f" {sizes} images of {'x'.join(map(str, data.image_shape))} in {len(data.class_names)} classes"
    )
    if isinstance(data.train.images, Stored):
        say(f"The classes are {list_some([*data.class_names], most=12)}.")
    if config.init_from and not config.continue_from:
        frozen = f" and its {config.train.freeze} frozen" if config.train.freeze else ""
        say(f"Starting from {config.init_from}, with a new head{frozen}.")
    if trainer.recipe.streams:
        say("The images stream to the device, a few batches at a time.")
    if config.test.preview and config.test.preview < len(data.test.labels) and not data.validation:
        say(f"Epochs before the last are scored on {config.test.preview:,} of the test images.")
    if warning := hardware.unused_gpu_warning():
        say(warning)
    if ignored := unread(config):
        say(f"These settings have no effect on this run: {', '.join(ignored)}.")
    say(f"{config.train.epochs} epochs at batch {config.train.batch_size}, saving to {folder.path}")
