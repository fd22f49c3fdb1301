"""Says what to change when a run does not fit in memory."""

import contextlib
from collections.abc import Iterator

import jax

from resflax.errors import UserError, first_line

GIB = 2**30
SMALLER_DATA = "Set data.stream=True, or lower data.image_size."


def require_memory(
    step: jax.stages.Compiled, device: str, memory: int | None, batch_size: int, accumulate: int, devices: int
) -> None:
    """Refuse a step that cannot fit. On a CPU, running it would have the kernel kill the process without a word."""
    sizes = step.memory_analysis()
    if sizes is None or memory is None:
        return
    resident, working = sizes.argument_size_in_bytes, sizes.temp_size_in_bytes
    if resident + working <= memory:
        return
    room = memory - resident
    fitting = (parts for parts in range(2 * accumulate, batch_size + 1) if working * accumulate / parts < 0.8 * room)
    parts = next((parts for parts in fitting if batch_size // devices % parts == 0), None)
    remedy = f"Set train.accumulate={parts} to take each batch in parts, or lower train.batch_size." if parts else None
    raise UserError(
        f"A step at batch {batch_size:,} needs {(resident + working) / GIB:,.1f} GiB, and the {device} has"
        f" {memory / GIB:,.1f}. {remedy or SMALLER_DATA}"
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
