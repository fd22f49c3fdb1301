"""The training loop: steps, a score after each epoch, and checkpoints by the clock."""

import math
import threading
import time
from typing import Any

import jax
import numpy as np

from resflax.errors import DivergedError, StoppedError
from resflax.models.network import Variables
from resflax.runs.checkpoints import Checkpoints, Items
from resflax.runs.display import Display
from resflax.runs.folder import Row
from resflax.runs.metrics import MetricsWriter
from resflax.runs.progress import Progress, from_items, to_items
from resflax.runtime import hosts
from resflax.runtime.devices import on_host
from resflax.training.compiled import Trainer
from resflax.training.evaluation import Logits, Metrics
from resflax.training.state import Tally, TrainState

CALL_SECONDS = 1.0
"""A call takes no more steps than fit in this time, so that a signal is answered soon."""


class Loop:
    """Trains from the checkpoint `start`, or from initial weights, to the last epoch.

    The clock and `stop` only choose where calls end and after which one to save, so they have no effect on the result.
    """

    def __init__(
        self, trainer: Trainer, start: Items | None, checkpoints: Checkpoints, save_every: float, stop: threading.Event
    ) -> None:
        self.trainer, self.checkpoints, self.save_every, self.stop = trainer, checkpoints, save_every, stop
        if start is None:
            self.state, self.progress = trainer.initial_state(), Progress()
        else:
            state, self.progress = from_items(trainer.state_shapes(), start)
            self.state = trainer.devices.put(state)
        self.step = int(self.state.step)
        self.saved_at = time.monotonic()
        self.seconds_per_step = CALL_SECONDS
        self.test_logits: Logits | None = None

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
        return self.progress.best or on_host(self.state.scored)

    def results(self, weights: Variables) -> tuple[dict[str, Any], np.ndarray]:
        """The run's part of the summary, and the test set's logits, for the weights that `run` returned."""
        trainer, progress, variables = self.trainer, self.progress, self.trainer.devices.put(weights)
        epoch = progress.best_epoch or trainer.epochs
        scores = {key: value for key, value in progress.history[epoch - 1].items() if key.startswith("validation")}
        has_views = len(trainer.views) > 1
        # Views change the ranking of runs, so a validation split that is to rank them must have them too.
        for split in ["validation"] * bool(scores and has_views) + ["test"]:
            labels = trainer.data.splits()[split].labels
            logits = self.test_logits or trainer.logits(variables, split, self.check_in)
            if has_views:
                scores[f"{split}_accuracy_without_tta"] = Metrics.of(logits.plain, labels).accuracy
            scores[f"{split}_loss"], scores[f"{split}_accuracy"] = Metrics.of(logits.mean, labels)
        return scores | {
            "epoch": epoch,
            "steps": self.step,
            "train_seconds": progress.train_seconds,
            "images_per_second": self.step * trainer.batch_size / progress.train_seconds,
        }, logits.mean

    def train_epoch(self, index: int, display: Display) -> None:
        trainer, first = self.trainer, index * self.trainer.steps_per_epoch
        stretches, end = trainer.stretches(index, self.step - first), 0
        while self.step < first + trainer.steps_per_epoch:
            self.check_in()
            started = time.perf_counter()
            if self.step >= first + end:
                epoch, end = next(stretches)
            left = first + end - self.step
            count = min(trainer.steps_per_call, left, math.ceil(CALL_SECONDS / self.seconds_per_step))
            self.state = trainer.advance(self.state, epoch, count, trainer.scales[index])
            loss, self.step = float(self.state.tally.loss), int(self.state.step)
            seconds = time.perf_counter() - started
            self.progress.train_seconds += seconds
            self.seconds_per_step = seconds / count
            self.require_finite(loss)
            display.advance(count)

    def finish_epoch(self, number: int) -> Row:
        trainer, progress, variables = self.trainer, self.progress, self.state.scored
        seen = trainer.steps_per_epoch * trainer.batch_size
        split = "validation" if trainer.data.validation else "test"
        if split == "test" and number == trainer.epochs:
            self.test_logits = trainer.logits(variables, split, self.check_in)
        logits = self.test_logits.plain if self.test_logits else trainer.quick_logits(variables, split, self.check_in)
        score = Metrics.of(logits, trainer.data.splits()[split].labels[: len(logits)])
        self.require_finite(score.loss)
        if split == "validation" and all(score.accuracy >= row["validation_accuracy"] for row in progress.history):
            progress.best, progress.best_epoch = on_host(variables), number
        tally, self.state = self.state.tally, self.state._replace(tally=trainer.devices.put(Tally.zero()))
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

    def check_in(self) -> None:
        """Between calls: agree with the other processes on whether to save or stop, and on the next call's length."""
        due = time.monotonic() - self.saved_at >= self.save_every
        stop, save, self.seconds_per_step = hosts.all_max(self.stop.is_set(), due, self.seconds_per_step)
        if stop or save:
            self.save()
        if stop:
            hosts.broadcast_from_host0(
                self.checkpoints.wait
            )  # A scheduler may kill the whole job once one process exits.
            raise StoppedError(f"Stopped and saved at step {self.step:,}. Run the same command to resume.")

    def save(self) -> None:
        state: TrainState = on_host(self.state)
        # The loss is a step behind the weights, and weights that are not finite must not replace a good checkpoint.
        self.require_finite(sum(float(np.abs(w).max(initial=0)) for w in jax.tree.leaves(state.variables)))
        # An epoch's last step can be saved both before and after its scoring, so scoring counts towards the number.
        self.checkpoints.save(self.step + len(self.progress.history), to_items(state, self.progress))
        self.saved_at = time.monotonic()
