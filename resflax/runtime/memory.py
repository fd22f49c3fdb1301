"""Finds how much memory there is, and says what to change when a run does not fit in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil
from ml_collections import ConfigDict

from resflax.errors import UserError, first_line

GIB = 2**30
SMALLER_DATA = "Set data.stream=True, or lower data.image_size."
SMALLER_MODEL = "Lower model.widths, model.depth or data.image_size."


def host_memory(root: Path = Path("/")) -> int:
    """Return the machine's memory in bytes or, if it is lower, the limit of a container or a Slurm job.

    Those are set on the process's control group or on any group above it, in either version of cgroups.
    """
    limits, groups = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says `max`.
                limits.append(int((root / "sys/fs/cgroup" / top / folder / name).read_text()))
    return min(limits)


def require_memory(
    step: jax.stages.Compiled, device: str, memory: int | None, train: ConfigDict, devices: int, weights: int, data: int
) -> None:
    """Refuse a step that cannot fit. On a CPU, running it would have the kernel kill the process without a word.

    `weights` and `data` are the bytes of the parameters, and of the images that streaming would take off the device.
    """
    sizes = step.memory_analysis()
    if sizes is None or memory is None:
        return
    resident, working = sizes.argument_size_in_bytes, sizes.temp_size_in_bytes
    if resident + working <= memory:
        return
    # Gradient accumulation shrinks the activations, but holds the gradients' sum, both before and after each part.
    room, activations = memory - resident - 3 * weights, max(working - weights, 0) * train.accumulate
    fitting = (n for n in range(2 * train.accumulate, train.batch_size + 1) if activations / n < 0.8 * room)
    if parts := next((parts for parts in fitting if train.batch_size // devices % parts == 0), None):
        remedy = f"Set train.accumulate={parts} to take each batch in parts, or lower train.batch_size."
    else:
        remedy = SMALLER_DATA if activations / train.batch_size < 0.8 * (room + data) else SMALLER_MODEL
    raise UserError(
        f"A step at batch {train.batch_size:,} needs {(resident + working) / GIB:,.1f} GiB, and the {device} has"
        f" {memory / GIB:,.1f}. Its weights alone take {weights / GIB:,.1f}. {remedy}"
    )


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """Explain running out of memory where `require_memory` could not foresee it, as beside another program."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, UserError) or "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"The device ran out of memory ({first_line(error)}).\nStop other programs that use it, raise"
            f" train.accumulate or lower train.batch_size. If the data set is what does not fit: {SMALLER_DATA}"
        ) from error
