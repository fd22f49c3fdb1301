"""A second guard against oneDNN: a step with the user's code in it is compared once with the plain compiler's.

The built-in models need no such check, because the tests cover them.
"""

import contextlib
from collections.abc import Callable

import jax.numpy as jnp

from resflax import hardware
from resflax.config.settings import SETTINGS, code_in
from resflax.runs.identity import Record, digest
from resflax.runtime import hosts
from resflax.runtime.cache import cache_dir
from resflax.runtime.log import say, warn
from resflax.training.compiled import trace_steps
from resflax.training.crosscheck import disagreements
from resflax.training.task import Task

MAY_CONVOLVE = {"model.name", "model.block", "train.objective", "loss.name", "augment.name"}


def trusted_task(make_task: Callable[[hardware.Hardware | None], Task], record: Record) -> Task:
    """Make the task for this machine's hardware or, if oneDNN gets its step wrong, for the plain compiler."""
    task = make_task(None)
    if not (task.hardware.uses_onednn and MAY_CONVOLVE & code_in(record["settings"]).keys()):
        return task
    passed = cache_dir() / "checked" / step_digest(task, record)
    if not hosts.all_max(not passed.exists())[0]:
        return task
    trace_steps(task)
    say("Checking the compiled step against the plain compiler. This happens once for each version of your code.")
    reference = make_task(hardware.detect(jnp.dtype(task.hardware.dtype).name, allow_onednn=False))
    if wrong := hosts.all_max(len(disagreements(task, reference)))[0]:
        warn(
            f"With oneDNN, {wrong:.0f} of the step's arrays come out differently. This run does without, and is slower."
        )
        return make_task(hardware.detect(task.config.precision, allow_onednn=False))
    with contextlib.suppress(OSError):  # The next run will only check again.
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return task


def step_digest(task: Task, record: Record) -> str:
    settings = {key: value for key, value in record["settings"].items() if SETTINGS[key].compiled}
    described = [record[key] for key in ("code_fingerprints", "resflax_edits", "versions", "image_shape")]
    return digest([settings | {"train.epochs": None}, described, len(record["class_names"]), task.devices.count])
