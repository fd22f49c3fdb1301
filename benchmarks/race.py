"""Times several contenders on one case. They take turns, so that a drift in the machine's speed hits all alike."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cases import CASES

ROOT = Path(__file__).parents[1]


class Contender(NamedTuple):
    module: str
    options: Mapping[str, Any] = {}
    python: str = sys.executable


class WorkerError(Exception):
    pass


def environment(cache: str) -> dict[str, str]:
    """Point every framework's compilation cache at `cache`, and stop each from taking the whole GPU."""
    caches = dict.fromkeys(["RESFLAX_CACHE", "BENCHMARK_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], cache)
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return {**os.environ, **caches, **sharing, "KERAS_BACKEND": "tensorflow"}


@contextlib.contextmanager
def started(command: list[str], cache: str, **streams: Any) -> Iterator[subprocess.Popen[str]]:
    """Start a process, and wait for it on leaving. If an error is the cause of that, kill it first."""
    with subprocess.Popen(command, cwd=ROOT, env=environment(cache), **streams) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


@contextlib.contextmanager
def worker(contender: Contender, case: str, batches: int, cache: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Start a worker, and give its first report and a function that sends it a request."""
    command = [
        contender.python,
        "-m",
        "benchmarks.worker",
        json.dumps([contender.module, case, batches, contender.options]),
    ]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        tempfile.TemporaryFile("w+") as log,
        started(command, cache, stderr=log, **pipes) as process,
    ):

        def ask(request: str | None) -> Any:
            assert process.stdin
            assert process.stdout
            if request:
                print(request, file=process.stdin)
            if answer := process.stdout.readline():
                return json.loads(answer)
            log.seek(0)
            raise WorkerError(" ".join(log.read().strip().splitlines()[-3:]) or f"exit status {process.wait()}")

        yield ask(None), ask


def race(contenders: Mapping[str, Contender], case: str, batches: int, rounds: int, cache: str) -> dict[str, Any]:
    """Each contender's images per second, as the median of `rounds` passes after two to warm up."""
    results: dict[str, Any] = {}
    with contextlib.ExitStack() as workers:
        running = {}
        for name, contender in contenders.items():
            try:
                results[name], ask = workers.enter_context(worker(contender, case, batches, cache))
                if "skipped" not in results[name]:
                    for task in ("train", "infer") * 2:
                        ask(task)
                    running[name] = ask
            except WorkerError as error:
                results[name] = {"skipped": f"it failed: {error}"}
            if name not in running:
                print(f"  skipping {name}: {results[name]['skipped']}", file=sys.stderr)
        if len({results[name]["parameters"] for name in running}) > 1:
            raise WorkerError(f"The contenders built different networks: {results}")
        for task in ("train", "infer"):
            turns = [{name: ask(task) for name, ask in running.items()} for _ in range(rounds)]
            for name in running:
                rates = [round(batches * CASES[case].batch / turn[name], 1) for turn in turns]
                results[name] |= {task: statistics.median(rates), f"{task}_range": [min(rates), max(rates)]}
        for name, ask in running.items():
            results[name]["peak_bytes"] = ask("memory")
    return results


def whole_process(contender: Contender, case: str, batches: int) -> dict[str, Any]:
    """Seconds to start, train one pass, score one and exit, with the compilation cache empty and then full."""
    seconds = {}
    with tempfile.TemporaryDirectory() as cache:
        for start in ("cold", "warm"):
            began = time.perf_counter()
            with worker(contender, case, batches, cache) as (report, ask):
                if "skipped" in report:
                    return report
                ask("train")
                ask("infer")
            seconds[start] = time.perf_counter() - began
    return seconds
