"""The training loop: steps, a score after each epoch, and checkpoints by the clock."""

import math
import threading
import time
from typing import Any

import jax
import numpy as np

from resflax.errors import DivergedError, StoppedError
from resflax.runs.checkpoints import Checkpoints, Progress
from resflax.runs.metrics import MetricsWriter, Row
from resflax.training.display import Display
from resflax.training.state import Tally, TrainState, Variables
from resflax.training.trainer import Trainer


class Loop:
    """Trains from the newest checkpoint, or from the start, to the last epoch.

    The clock and `stop` only choose the call after which to save, so they have no effect on the result.
    """

    def __init__(self, trainer: Trainer, checkpoints: Checkpoints, save_every: float, stop: threading.Event) -> None:
        self.trainer, self.checkpoints, self.save_every, self.stop = trainer, checkpoints, save_every, stop
        if checkpoints.newest() is None:
            self.state, self.progress = trainer.initial_state(), Progress()
        else:
            self.state, self.progress = checkpoints.restore(trainer.state_shapes())
        trainer.compile()
        self.step = int(self.state.step)
        self.saved_at = time.monotonic()

    def run(self, metrics: MetricsWriter, display: Display) -> Variables:
        """Return the weights to report: the best on the validation split if there is one, and otherwise the last."""
        trainer, history = self.trainer, self.progress.history
        metrics.write(history)
        display.start(self.step, history)
        while len(history) < trainer.epochs:
            self.train_epoch(len(history), display)
            history.append(self.finish_epoch(len(history) + 1))
            metrics.write(history)
            display.row(history[-1])
        self.save()
        return self.progress.best or self.state.variables

    def results(self, variables: Variables) -> dict[str, Any]:
        """The run's part of the summary, for the weights that `run` returned."""
        trainer, progress = self.trainer, self.progress
        epoch = progress.best_epoch or trainer.epochs
        scores = {key: value for key, value in progress.history[epoch - 1].items() if key.startswith(("test", "val"))}
        if trainer.has_validation:
            scores["test_loss"], scores["test_accuracy"] = trainer.score(
                variables, "test", exact=True, between=self.save_if_due
            )
        return scores | {
            "epoch": epoch,
            "steps": self.step,
            "train_seconds": progress.train_seconds,
            "images_per_second": self.step * trainer.batch_size / progress.train_seconds,
        }

    def train_epoch(self, index: int, display: Display) -> None:
        epoch, end = self.trainer.epoch(index), (index + 1) * self.trainer.steps_per_epoch
        while self.step < end:
            self.save_if_due()
            count = min(self.trainer.steps_per_call, end - self.step)
            started = time.perf_counter()
            self.state = self.trainer.advance(self.state, epoch, count)
            loss = float(self.state.tally.loss)
            self.progress.train_seconds += time.perf_counter() - started
            self.step += count
            self.require_finite(loss)
            display.advance(count)

    def finish_epoch(self, number: int) -> Row:
        trainer, progress, variables = self.trainer, self.progress, self.state.variables
        seen = trainer.steps_per_epoch * trainer.batch_size
        split = "validation" if trainer.has_validation else "test"
        is_final = split == "test" and number == trainer.epochs
        score = trainer.score(variables, split, exact=is_final, between=self.save_if_due)
        self.require_finite(score.loss)
        if split == "validation" and all(score.accuracy >= row["validation_accuracy"] for row in progress.history):
            progress.best, progress.best_epoch = on_host(variables), number
        tally, self.state = self.state.tally, self.state._replace(tally=Tally.zero())
        return {
            "epoch": number,
            "step": self.step,
            "train_loss": float(tally.loss) / seen,
            "train_accuracy": int(tally.correct) / seen,
            f"{split}_loss": score.loss,
            f"{split}_accuracy": score.accuracy,
            "train_seconds": progress.train_seconds,
        }

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise DivergedError(f"The loss is {loss} at step {self.step:,}. Lower optimizer.learning_rate.")

    def save_if_due(self) -> None:
        if self.stop.is_set():
            self.save()
            raise StoppedError(f"Stopped and saved at step {self.step:,}. Run the same command to resume.")
        if time.monotonic() - self.saved_at >= self.save_every:
            self.save()

    def save(self) -> None:
        state: TrainState = on_host(self.state)
        # The loss is a step behind the weights, and weights that are not finite must not replace a good checkpoint.
        self.require_finite(sum(float(np.abs(w).max(initial=0)) for w in jax.tree.leaves(state.variables)))
        self.checkpoints.save(state, self.progress)
        self.saved_at = time.monotonic()


def on_host(tree: Any) -> Any:
    """Copy to NumPy. The next step overwrites the state where it lies."""
    return jax.tree.map(np.array, jax.device_get(tree))
