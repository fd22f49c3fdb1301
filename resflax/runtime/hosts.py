"""Several processes, one run. The first does all the reading, writing and talking, and tells the others what it found.

Every process must call `broadcast_from_host0` and `all_max` at the same points. With one process they cost nothing.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from resflax.errors import LostProcessError, OutageError, UserError, first_line

HEARTBEAT_SECONDS = 30
"""After this long with no word from a process, the others exit."""


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the job's other processes, if it has any. Call this before JAX computes anything."""
    place: dict[str, Any]
    if coordinator and processes and processes > 1:
        place = dict(coordinator_address=coordinator, num_processes=processes, process_id=process_id)
        place["cluster_detection_method"] = "deactivate"
        if coordinator.startswith(("localhost:", "127.")):
            place["coordinator_bind_address"] = coordinator  # JAX would listen on every interface.
    elif processes is None and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        place = dict(cluster_detection_method="slurm")
    else:
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    jax.distributed.initialize(**place, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)


def leave(status: int) -> None:
    """End a process that has joined. An ordinary exit would wait for the others, which may be waiting for this one."""
    if not jax.distributed.is_initialized():
        return
    sys.stdout.flush()
    farewell = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    if status != 1:  # After such a failure the farewell would fail too, and JAX would abort the process.
        farewell.start()
        farewell.join(5)
    os._exit(status)


@contextlib.contextmanager
def explaining_loss() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if jax.process_count() == 1 or not any(name in str(error).lower() for name in ("gloo", "nccl")):
            raise
        cause = first_line(error)
        raise LostProcessError(
            f"Lost another process of this job ({cause}).\nStart them all again to resume."
        ) from error


def is_host0() -> bool:
    return jax.process_index() == 0


def host0_only[**P](function: Callable[P, None]) -> Callable[P, None]:
    """Decorate a function so that only the first process runs it."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        if is_host0():
            function(*args, **kwargs)

    return guarded


def broadcast_from_host0[T](function: Callable[[], T]) -> T:
    """Call `function` in the first process, and give every process its result or its `UserError`.

    The result may hold dicts, lists, numbers, text and NumPy arrays.
    """
    if jax.process_count() == 1:
        return function()
    outcome: dict[str, Any] = {}
    if is_host0():
        try:
            outcome["result"] = function()
        except UserError as error:
            outcome["outage" if isinstance(error, OutageError) else "error"] = str(error)
    message = np.frombuffer(serialization.msgpack_serialize(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(len(message)))
    padded = np.zeros(max(1 << size.bit_length(), 4096), np.uint8)  # Each length compiles a program, so use few.
    padded[: len(message)] = message
    received = np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8)[:size]
    outcome = outcome or serialization.msgpack_restore(received.tobytes())
    if "outage" in outcome:
        raise OutageError(outcome["outage"])
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]


def all_max(*values: float) -> list[float]:
    """Return the largest of each value over the processes."""
    if jax.process_count() == 1:
        return list(values)
    return np.max(multihost_utils.process_allgather(np.array(values, np.float32)), axis=0).tolist()
