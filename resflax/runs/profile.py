"""A trace of a few training steps, with each kernel named after the layer that it belongs to."""

import collections
import gzip
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from resflax.runs.location import Location
from resflax.runtime import hosts
from resflax.runtime.log import say
from resflax.training.batches import chunks
from resflax.training.compiled import program_text, take_steps
from resflax.training.initialize import init_state
from resflax.training.task import Task

STEPS = 3


def write_profile(task: Task, folder: Location) -> None:
    """Write `trace.json.gz` for Perfetto and `kernels.txt`. It trains a state of its own, so the run is untouched."""
    trace, layers = record(task), layer_names(program_text(task))
    microseconds: dict[str, float] = collections.defaultdict(float)
    for event in trace["traceEvents"]:
        instruction = event.get("args", {}).get("hlo_op", "").partition("__")[0]  # Less any library's suffix.
        if instruction and not event["name"].startswith("end:"):
            # Inside a CUDA graph, the kernel's own name is all that tells which instruction it came from.
            layer = layers.get(instruction) or layers.get(re.sub(r"_(\d+)$", r".\1", event["name"]), "other")
            event["name"] = f"{layer} [{event['name']}]"
            microseconds[event["name"]] += event["dur"]
    total = sum(microseconds.values())
    rows = [
        f"{time / STEPS / 1000:9.3f}  {time / total:6.1%}  {name}\n"
        for name, time in sorted(microseconds.items(), key=lambda item: -item[1])
    ]
    if hosts.is_host0():
        (folder / "kernels.txt").write("".join(["  ms/step   share  layer [kernel]\n", *rows]))
        (folder / "trace.json.gz").write(gzip.compress(json.dumps(trace).encode()))
    say(f"Wrote a profile to {folder}")


def record(task: Task) -> dict[str, Any]:
    """Trace the first step of the last epoch, whose images are at their final size, a few times over."""
    last = task.config.train.epochs - 1
    start = last * task.steps_per_epoch
    (chunk, _), state = next(chunks(task, last, start)), init_state(task)

    def run() -> None:
        nonlocal state
        for _ in range(STEPS):
            state = state._replace(step=task.devices.put(np.int32(start)))
            state = jax.block_until_ready(take_steps(task, state, chunk, range(start, start + 1)))

    run()  # The first few are slow, while memory is touched for the first time.
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, create_perfetto_trace=True):
            run()
        return json.loads(gzip.decompress(next(Path(scratch).rglob("perfetto_trace.json.gz")).read_bytes()))


def layer_names(program: str) -> dict[str, str]:
    """Give each instruction of a compiled program a name such as `backward body/stem_conv/transpose`."""
    names = {}
    for instruction, scope in re.findall(r'%(\S+) = .*op_name="([^"]*)"', program):
        direction = "backward " if "transpose(" in scope else "forward " if "jvp(" in scope else ""
        # Transformations appear in the scope with brackets, as in jit(train_step).
        names[instruction] = direction + "/".join(part for part in scope.split("/") if "(" not in part)
    return names
