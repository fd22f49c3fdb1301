"""Measurements of whole commands, start-up included."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.cases import CASES
from benchmarks.race import WorkerError, started


def python(cache: str, *arguments: str, status: int = 0, executable: str | None = None) -> dict[str, Any]:
    """Run Python, and return its seconds, its peak memory and its standard output."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        with started([executable or sys.executable, *arguments], cache, stdout=out, stderr=log) as process:
            _, code, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(code)
        out.seek(0)
        log.seek(0)
        if process.returncode != status:
            raise WorkerError(f"{' '.join(arguments)} failed:\n{out.read()[-3000:]}\n{log.read()[-3000:]}")
        return {"seconds": seconds, "peak_bytes": 1024 * usage.ru_maxrss, "output": out.read()}


def probe(cache: str, *arguments: str) -> Any:
    return json.loads(python(cache, "-m", "benchmarks.probes", *arguments)["output"])


def train(cache: str, config: str, *settings: str) -> dict[str, Any]:
    """Train in a new folder, and return the summary with the whole process's seconds and memory."""
    with tempfile.TemporaryDirectory() as folder:
        process = python(cache, "-m", "resflax.main", *flags(config, folder, settings))
        summary = json.loads(Path(folder, "summary.json").read_text())
    kept = {key: summary[key] for key in ("test_accuracy", "train_seconds", "images_per_second")}
    return kept | {"seconds": process["seconds"], "peak_bytes": process["peak_bytes"]}


def flags(config: str, folder: str, settings: tuple[str, ...]) -> list[str]:
    return [f"--config={config}", f"--workdir={folder}", *(f"--config.{setting}" for setting in settings)]


def record_clock(cache: str, seeds: int, *settings: str) -> dict[str, float]:
    return json.loads(python(cache, "-m", "benchmarks.record_clock", str(seeds), *settings)["output"])


def cold_and_warm(config: str, *settings: str) -> dict[str, Any]:
    """The warm run changes the seed, and counts the programs that this made it compile."""
    with tempfile.TemporaryDirectory() as cache:
        cold = train(cache, config, *settings)
        programs = set(Path(cache).rglob("*-cache"))
        warm = train(cache, config, *settings, "seed=1")
        return {"cold": cold, "warm": warm, "recompiled": len(set(Path(cache).rglob("*-cache")) - programs)}


def quick_answers(cache: str) -> dict[str, float]:
    return {
        "help": python(cache, "-m", "resflax.main", "--help")["seconds"],
        "mistake": python(cache, "-m", "resflax.main", "--config.train.epoch=1", status=2)["seconds"],
    }


def every_command(cache: str, config: str, *settings: str) -> dict[str, float]:
    """Warm seconds for each command, on a run of `config`, and for the Python calls that no command stands for."""
    with tempfile.TemporaryDirectory() as top:
        Image.fromarray(CASES["resnet20"].data(1)[0][0]).save(picture := f"{top}/picture.png")
        study = f"resflax.Study({config!r}, {{'two seeds': {{}}}}, seeds=2)"
        Path(top, "study.py").write_text(f"import resflax\nget_config = lambda: {study}")
        train_other = flags(config, f"{top}/other", (*settings, "seed=1"))
        python(cache, "-m", "resflax.main", *train_other)
        seconds = {}
        for turn in ("cold", "warm"):
            run = f"{top}/{turn}"
            arguments = {
                "train": flags(config, run, settings),
                "resume": [f"--workdir={run}"],
                "study": flags(f"{top}/study.py", f"{run}-study", settings),
                "report": [f"--workdir={run}"],
                "compare": [run, f"{top}/other", f"--workdir={run}-compared"],
                "evaluate": [f"--workdir={run}"],
                "predict": [f"--workdir={run}", picture],
                "export": [f"--workdir={run}", f"--output={run}.onnx"],
                "gradcheck": [flag for flag in flags(config, run, settings) if "workdir" not in flag],
            }
            for command, given in arguments.items():
                seconds[f"`{command}`"] = python(cache, "-m", "resflax.main", command, *given)["seconds"]
            script = f"import resflax; resflax.load({run!r}).features({picture!r})"
            seconds["`resflax.load(...).features`"] = python(cache, "-c", script)["seconds"]
    return seconds


def growth(cache: str, batches: int) -> dict[str, Any]:
    """One epoch of ResNet-20, warm, on some data and on ten times as much."""
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for size in (batches, 10 * batches):
            (x, y), (x_test, y_test) = CASES["resnet20"].data(size), CASES["resnet20"].data(max(size // 5, 1))
            np.savez(f"{folder}/data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
            for _ in ("to fill the cache", "to measure"):
                results[str(len(y))] = train(cache, "resnet20", f"data.source={folder}/data.npz", "train.epochs=1")
    return results


def compile_times() -> dict[str, float]:
    seconds = {}
    for case in ("resnet20", "resnet110"):
        with tempfile.TemporaryDirectory() as cache:
            seconds[case] = probe(cache, "compile_seconds", case)
    return seconds
