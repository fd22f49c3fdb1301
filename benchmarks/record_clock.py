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
from resflax.config.loading import overridden
from resflax.training.compiled import Trainer
from resflax.training.evaluation import Metrics
from resflax.training.task import Workbench


def timed_run(trainer: Trainer) -> dict[str, float]:
    started, state = time.perf_counter(), trainer.initial_state()
    for index, scale in enumerate(trainer.scales):
        state = trainer.advance(state, trainer.epoch(index), trainer.steps_per_epoch, scale)
    plain, with_views = trainer.logits(state.scored, "test")
    seconds = time.perf_counter() - started
    with_tta, without = (Metrics.of(logits, trainer.data.test.labels).accuracy for logits in (with_views, plain))
    return {"seconds": seconds, "test_accuracy": with_tta, "test_accuracy_without_tta": without}


def main(seeds: int, settings: list[str]) -> None:
    config = overridden(resflax.get_config("cifar10_fast"), dict(text.split("=", 1) for text in settings))
    trainer = Workbench().trainer(config)
    trainer.compile()
    _, *runs = [timed_run(trainer.at(seed, trainer.rate)) for seed in [0, *range(seeds)]]
    print(json.dumps({"seeds": seeds} | {key: statistics.mean(run[key] for run in runs) for key in runs[0]}))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
