"""Times `cifar10_fast` by the CIFAR-10 record holders' clock, and prints JSON.

python -m benchmarks.record_clock SEEDS [KEY=VALUE ...]

Their clock covers whitening, augmentation, training and the final test with its views. It leaves out imports, loading,
compilation, the scores between epochs, and one whole run to warm up.
"""

import json
import statistics
import sys
import time

import resflax
from resflax.config.loading import changed, overridden
from resflax.training.batches import chunks
from resflax.training.compiled import compile_steps, take_steps
from resflax.training.evaluation import Metrics
from resflax.training.task import Task


def timed_run(task: Task) -> dict[str, float]:
    started, state, step = time.perf_counter(), resflax.init_state(task), 0
    for epoch in range(task.config.train.epochs):
        for chunk, end in chunks(task, epoch, step):
            state, step = take_steps(task, state, chunk, range(step, end)), end
    plain, with_views = task.evaluator.logits(state.eval_variables, task.splits["test"].images)
    seconds = time.perf_counter() - started
    with_tta, without = (Metrics.of(logits, task.data.test.labels).accuracy for logits in (with_views, plain))
    return {"seconds": seconds, "test_accuracy": with_tta, "test_accuracy_without_tta": without}


def main(seeds: int, settings: list[str]) -> None:
    config = overridden(resflax.get_config("cifar10_fast"), dict(text.split("=", 1) for text in settings))
    task = resflax.build_task(config)
    compile_steps(task)
    _, *runs = [timed_run(task.for_config(changed(config, {"seed": seed}))) for seed in [0, *range(seeds)]]
    print(json.dumps({"seeds": seeds} | {key: statistics.mean(run[key] for run in runs) for key in runs[0]}))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
