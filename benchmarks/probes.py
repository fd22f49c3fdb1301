"""Measurements that need JAX in their own process. Run as `python -m benchmarks.probes NAME [ARGUMENT...]`."""

import contextlib
import functools
import json
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import psutil

import resflax
from benchmarks.cases import CASES
from benchmarks.peers.ours import build
from resflax import hardware
from resflax.config.loading import changed
from resflax.runs.active import ActiveRun
from resflax.runs.display import TerminalDisplay
from resflax.runs.metrics import MetricsWriter
from resflax.training.batches import first_chunk
from resflax.training.compiled import fetch_and_step, take_steps
from resflax.training.initialize import init_state
from resflax.training.program import Program


def machine() -> dict[str, Any]:
    """The device, and its best rate at a large matrix product in the training precision."""
    device, gpu = hardware.detect(), jax.default_backend() != "cpu"
    side = 8192 if gpu else 2048
    matrix, multiply = jax.random.normal(jax.random.key(0), (side, side), device.dtype), device.jit(jnp.matmul)
    seconds = []
    for _ in range(20):
        started = time.perf_counter()
        multiply(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - started)
    cpuinfo = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else f"model name: {platform.processor()}"
    processor = cpuinfo.partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    return {
        "device": device.name if gpu else f"{processor}, {psutil.cpu_count()} cores",
        "gpu": gpu,
        "precision": jnp.dtype(device.dtype).name,
        "python": platform.python_version(),
        "jax": jax.__version__,
        "peak_flops": 2 * side**3 / min(seconds),
    }


def compile_seconds(case: str) -> float:
    """Tracing and compiling the initialiser and the training step."""
    jax.devices()
    started = time.perf_counter()
    build(CASES[case], 1)
    return time.perf_counter() - started


def bookkeeping(case: str, batches: str) -> dict[str, float]:
    """Seconds that a run spends on each kind of record. Saves are waited for, so their background work counts too."""
    spent = {"checkpoint": 0.0, "logging": 0.0}

    def timed(kind: str, method: Callable[..., None]) -> Callable[..., None]:
        def wrapper(owner: Any, *args: Any) -> None:
            started = time.perf_counter()
            method(owner, *args)
            if kind == "checkpoint":
                owner._checkpoints.wait()
            spent[kind] += time.perf_counter() - started

        return wrapper

    config = resflax.get_config(CASES[case].config)
    period = config.checkpoint.every_seconds
    config.train.epochs, config.checkpoint.every_seconds = 2, 1e9  # So that there is one save, at the end.
    methods = [(ActiveRun, "_save", "checkpoint"), (MetricsWriter, "_catch_up", "logging")]
    methods += [(TerminalDisplay, "add_row", "logging"), (TerminalDisplay, "advance", "logging")]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as patches:
        for owner, name, kind in methods:
            patches.enter_context(mock.patch.object(owner, name, timed(kind, getattr(owner, name))))
        summary, _ = resflax.train(config, folder, (CASES[case].data(int(batches)), CASES[case].data(1)))
    return spent | {"share": spent["checkpoint"] / period + spent["logging"] / summary["train_seconds"]}


def seeds(case: str, batches: str, count: int = 8) -> dict[str, float]:
    """Seconds for one pass of one seed as a run takes it, and of `count` seeds side by side under `vmap`."""
    (task, state), steps = build(CASES[case], int(batches)), range(int(batches))
    tasks = [task.for_config(changed(task.config, {"seed": seed})) for seed in range(count)]
    states, hypers = jax.tree.map(lambda *each: jnp.stack(each), *((init_state(each), each.hyper) for each in tasks))
    example, step = (states, first_chunk(task), hypers), jax.vmap(functools.partial(fetch_and_step, task), (0, None, 0))
    side_by_side, chunk = Program(step, example, task.hardware, task.devices, donate_argnums=0), example[1]
    one, many = [], []
    for _ in range(3):
        started = time.perf_counter()
        state = jax.block_until_ready(take_steps(task, state, chunk, steps))
        between = time.perf_counter()
        for _ in steps:
            states = side_by_side(states, chunk, hypers)
        jax.block_until_ready(states)
        one.append(between - started)
        many.append(time.perf_counter() - between)
    return {"count": count, "one": min(one), "many": min(many)}


def profile(case: str) -> list[str]:
    """The lines of `kernels.txt`."""
    config = resflax.get_config(CASES[case].config)
    config.profile, config.train.epochs = True, 1
    with tempfile.TemporaryDirectory() as folder:
        resflax.train(config, folder, [CASES[case].data(1)] * 2)
        return Path(folder, "profile/kernels.txt").read_text().splitlines()[1:]


if __name__ == "__main__":
    hardware.prepare_process()
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
