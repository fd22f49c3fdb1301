"""Times `cifar10_fast` by the CIFAR-10 record holders' clock, and prints JSON.

python -m benchmarks.record_clock SEEDS [--torch PYTHON] [KEY=VALUE ...]

Their clock covers whitening, augmentation, training and the final test with its views. It leaves out imports, loading,
compilation, the scores between epochs, and a warm-up. With `--torch`, the record's own recipe runs in that Python too.
The two take turns, an epoch at a time, so that a drift in the machine's speed hits both alike.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

import resflax
from benchmarks.race import started
from resflax.config.loading import changed, overridden
from resflax.training.batches import chunks
from resflax.training.compiled import compile_steps, take_steps
from resflax.training.evaluation import Metrics
from resflax.training.task import Task

Piece = dict[str, float]
"""A piece of a run: its `seconds`, the share of the run that is then `done` and, in the last, the scores."""


def run(task: Task, most_steps: int | None = None) -> Iterator[Piece]:
    """Train and test, and yield the share that is done after each epoch. `most_steps` cuts each epoch short."""
    state, epochs = resflax.init_state(task), task.config.train.epochs
    for epoch in range(epochs):
        step = epoch * task.steps_per_epoch
        for chunk, end in chunks(task, epoch, step):
            state, step = jax.block_until_ready(take_steps(task, state, chunk, range(step, end)[:most_steps])), end
        yield {"done": (epoch + 1) / (epochs + 1)}
    plain, with_views = task.evaluator.logits(state.eval_variables, task.splits["test"].images)
    with_tta, without = (Metrics.of(logits, task.data.test.labels).accuracy for logits in (with_views, plain))
    yield {"done": 1, "test_accuracy": with_tta, "test_accuracy_without_tta": without}


def ours(task: Task, seeds: int) -> Callable[[], Piece]:
    """Warm up, and return a function that does the next piece."""
    compile_steps(task)
    list(run(task, most_steps=1))
    pieces = (piece for seed in range(seeds) for piece in run(task.for_config(changed(task.config, {"seed": seed}))))

    def next_piece() -> Piece:
        began = time.perf_counter()
        return next(pieces) | {"seconds": time.perf_counter() - began}

    return next_piece


@contextlib.contextmanager
def the_record(python: str, task: Task, seeds: int) -> Iterator[Callable[[], Piece]]:
    with tempfile.TemporaryDirectory() as folder:
        (x_train, y_train), (x_test, y_test) = task.data.train, task.data.test
        np.savez(f"{folder}/data.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
        precision = np.dtype(task.hardware.dtype).name
        command = [python, "-m", "benchmarks.peers.pytorch_record", f"{folder}/data.npz", str(seeds), precision]
        with started(command, folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def next_piece() -> Piece:
                assert process.stdout
                print(file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            if not (process.stdout and process.stdout.readline()):
                raise SystemExit(f"{python} could not run the record's recipe.")
            yield next_piece


def in_turns(contenders: dict[str, Callable[[], Piece]]) -> dict[str, Piece]:
    """Take one run of each contender, always going on with the one that is furthest behind."""
    runs: dict[str, Piece] = {name: {"done": 0, "seconds": 0} for name in contenders}
    while runs[name := min(runs, key=lambda name: runs[name]["done"])]["done"] < 1:
        piece = contenders[name]()
        runs[name] = piece | {"seconds": runs[name]["seconds"] + piece["seconds"]}
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--torch", metavar="PYTHON")
    flags = parser.parse_intermixed_args()
    settings = dict(text.split("=", 1) for text in flags.settings)
    task = resflax.build_task(overridden(resflax.get_config("cifar10_fast"), settings))
    with contextlib.ExitStack() as peers:
        contenders = {"ours": ours(task, flags.seeds)}
        if flags.torch:
            contenders["record"] = peers.enter_context(the_record(flags.torch, task, flags.seeds))
        rounds = [in_turns(contenders) for _ in range(flags.seeds)]
    keys = ("seconds", "test_accuracy", "test_accuracy_without_tta")
    means = {name: {key: statistics.mean(runs[name][key] for runs in rounds) for key in keys} for name in contenders}
    print(json.dumps({"seeds": flags.seeds, "images": len(task.data.train.labels)} | means.pop("ours") | means))


if __name__ == "__main__":
    main()
