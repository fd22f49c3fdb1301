"""A trace of a few training steps, with each kernel named after the layer that it belongs to."""

import collections
import gzip
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import jax

from resflax.runs.location import Location
from resflax.runtime import hosts
from resflax.training.compiled import Trainer

STEPS = 3


def write_profile(trainer: Trainer, folder: Location) -> None:
    """Write `trace.json.gz` for Perfetto and `kernels.txt`. It trains a state of its own, so the run is untouched."""
    trace, layers = record(trainer), layer_names(trainer.program_text())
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


def record(trainer: Trainer) -> dict[str, Any]:
    epoch, state = trainer.epoch(0), trainer.initial_state()

    def take_steps() -> None:
        nonlocal state
        for _ in range(STEPS):
            state = jax.block_until_ready(trainer.advance(state, epoch, 1))

    take_steps()  # The first few are slow, while memory is touched for the first time.
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, create_perfetto_trace=True):
            take_steps()
        return json.loads(gzip.decompress(next(Path(scratch).rglob("perfetto_trace.json.gz")).read_bytes()))


def layer_names(program: str) -> dict[str, str]:
    """For each instruction of a compiled program, a name such as `backward body/stem_conv/transpose`."""
    names = {}
    for instruction, scope in re.findall(r'%(\S+) = .*op_name="([^"]*)"', program):
        direction = "backward " if "transpose(" in scope else "forward " if "jvp(" in scope else ""
        # Transformations appear in the scope with brackets, as in jit(train_step).
        names[instruction] = direction + "/".join(part for part in scope.split("/") if "(" not in part)
    return names
