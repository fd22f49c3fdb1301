"""A run while it trains: its folder and lock, its checkpoints and logs, signals, and agreement between hosts.

Clocks and signals only choose when to wait for the device and when to save, so they have no effect on the result.
"""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator
from threading import Event
from typing import Any

import jax
import numpy as np

from resflax.config.release import commits
from resflax.errors import DivergedError, StoppedError, UserError
from resflax.models.network import Variables
from resflax.models.weights import Weights, by_name
from resflax.runs.announcement import announce
from resflax.runs.checkpoints import Checkpoints, Items
from resflax.runs.display import open_display
from resflax.runs.folder import Row, RunFolder, Workdir, find_folder
from resflax.runs.image_list import save_image_list
from resflax.runs.location import Location
from resflax.runs.metrics import MetricsWriter
from resflax.runs.profile import write_profile
from resflax.runs.progress import Progress, from_items, to_items
from resflax.runs.spec import RunSpec
from resflax.runs.stopping import Callback, Callbacks, Patience
from resflax.runs.weights import kept_epochs, save_weights
from resflax.runtime import hosts
from resflax.runtime.devices import on_host
from resflax.runtime.log import say, warn
from resflax.runtime.memory import explaining_exhaustion
from resflax.training.compiled import compile_steps, trace_steps
from resflax.training.initialize import init_state, state_shapes
from resflax.training.state import TrainState
from resflax.training.task import Task

QUEUED_SECONDS = 1.0
"""The device is given no more steps at once than fit in this time, so that a signal is answered soon."""
Signals = contextlib.AbstractContextManager[Event]
"""Entered when a run starts, this gives the event that asks the run to save and stop."""


@contextlib.contextmanager
def open_run(
    spec: RunSpec, workdir: Workdir, callbacks: Iterable[Callback] = (), signals: Signals | None = None
) -> Iterator["ActiveRun"]:
    """Find the run's folder and read it. Nothing is written until `start`, and leaving waits for every write."""
    with hosts.explaining_loss(), explaining_exhaustion(), contextlib.ExitStack() as held:
        yield ActiveRun(spec, workdir, Callbacks(callbacks), signals or contextlib.nullcontext(Event()), held)


class ActiveRun:
    def __init__(
        self, spec: RunSpec, workdir: Workdir, callbacks: Callbacks, signals: Signals, held: contextlib.ExitStack
    ) -> None:
        self.spec, self._callbacks, self._signals, self._held = spec, callbacks, signals, held
        self._patience = Patience(spec.config.train.patience)
        self.step, self.progress, self._clock = 0, Progress(), time.perf_counter()
        self.folder = RunFolder(Location.of(workdir or hosts.broadcast_from_host0(lambda: default_workdir(spec))))
        self.result = self._saved_result()
        """The summary and history, if the folder holds the result that was asked for."""
        if self.result and (stop := callbacks.stop_epoch) and stop < len(self.result[1]):
            if workdir:
                raise self._has_passed(stop)
            self.folder = RunFolder(Location.of(f"{self.folder.path}-until{stop}"))
            self.result = self._saved_result()
        if self.result:
            say(f"{self.folder.path} has already finished.")
            self._warn_of_epochs_not_kept(len(self.result[1]) + 1)

    @property
    def history(self) -> list[Row]:
        return self.progress.history

    def start(self, task: Task) -> TrainState:
        """Claim the folder, compile the task, and return the newest checkpoint's state or else the initial one."""
        self._task, folder, held = task, self.folder, self._held
        trace_steps(task)  # First, so that a task that cannot train leaves no folder behind.
        hosts.broadcast_from_host0(lambda: held.enter_context(folder.claim(say)))
        self._stop = held.enter_context(self._signals)
        announce(task, folder.path)
        compile_steps(task)
        self._writers = held.enter_context(contextlib.ExitStack())
        self._checkpoints = self._writers.enter_context(Checkpoints(folder.path))
        if items := hosts.broadcast_from_host0(self._begin):
            saved, self.progress = from_items(state_shapes(task), items)
            state, self.step = task.devices.put(saved), int(saved.step)
        else:
            state = init_state(task)
        if task.config.profile:
            write_profile(task, folder.path / "profile")
        if self.step:
            say(f"Resuming from step {self.step:,}.")
            self._warn_of_epochs_not_kept(len(self.history) + 1)
        else:
            self._keep_if_asked(state)
        self._metrics = self._writers.enter_context(MetricsWriter(folder.path))
        self._display = self._writers.enter_context(contextlib.closing(open_display(self.step, task.total_steps)))
        self._saved_at, self._seconds_per_step = time.monotonic(), QUEUED_SECONDS
        self._publish(self.history)
        if (stop := self._callbacks.stop_epoch) and stop * task.steps_per_epoch < self.step:
            raise self._has_passed(stop)
        return state

    def stopped_by(self) -> str | None:
        """Return `patience` or `callback` if one of those has ended the run before its last epoch."""
        train, epochs = self.spec.config.train, len(self.history)
        if epochs < train.epochs and self._patience.has_run_out(self.history):
            return "patience"
        return "callback" if epochs < train.epochs and epochs == self._callbacks.stop_epoch else None

    def is_over(self) -> bool:
        return len(self.history) == self.spec.config.train.epochs or self.stopped_by() is not None

    def steps_until_next_wait(self, end: int) -> range:
        """Return the steps to queue before the host looks again, going no further than the step `end`."""
        count = min(self._task.hardware.steps_between_waits, math.ceil(QUEUED_SECONDS / self._seconds_per_step))
        return range(self.step, min(self.step + count, end))

    def advance(self, state: TrainState) -> None:
        """Wait for the device to reach `state`, and count its steps and their time."""
        loss, step = (x.item() for x in jax.device_get((state.metric_sums["loss"], state.step)))
        seconds, steps = time.perf_counter() - self._clock, step - self.step
        self.step, self._seconds_per_step = step, seconds / max(steps, 1)
        self.progress.train_seconds += seconds
        self._require_finite(loss)
        self._display.advance(steps)
        self._clock = time.perf_counter()

    def save_or_stop_if_due(self, state: TrainState) -> None:
        """Agree with the other processes on whether to save or stop, and on how many steps to queue."""
        paused = time.perf_counter()
        due = time.monotonic() - self._saved_at >= self.spec.config.checkpoint.every_seconds
        stop, save, self._seconds_per_step = hosts.all_max(self._stop.is_set(), due, self._seconds_per_step)
        if stop or save:
            self._save(state)
        if stop:
            # A scheduler may kill the whole job once one process exits, so all wait for the checkpoint.
            hosts.broadcast_from_host0(self._checkpoints.wait)
            raise StoppedError(f"Stopped and saved at step {self.step:,}. Run the same command to resume.")
        self._clock += time.perf_counter() - paused

    def log_epoch(self, state: TrainState, metrics: dict[str, float]) -> None:
        """Record the epoch that has just ended, and keep its weights if they are the best or are asked for."""
        self._require_finite(metrics.get("validation_loss", metrics.get("test_loss", 0)))
        epoch, accuracy = len(self.history) + 1, metrics.get("validation_accuracy")
        best = self.progress.best_epoch
        if accuracy is not None and (not best or accuracy >= self.history[best - 1]["validation_accuracy"]):
            self.progress.best, self.progress.best_epoch = on_host(state.eval_variables), epoch
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}  # For JSON.
        self.history.append({"epoch": epoch, "step": self.step, **finite, "train_seconds": self.progress.train_seconds})
        self._keep_if_asked(state)
        self._publish(self.history[-1:])

    def final_variables(self, state: TrainState) -> Variables:
        """Save the last state, and return the variables to report: the best on validation, or else the last."""
        self._save(state)
        return self.progress.best or on_host(state.eval_variables)

    def stop_writing(self) -> None:
        """Close the display, and wait until the checkpoints and metrics are on disk."""
        self._writers.close()

    def save_weights(self, variables: Variables, epoch: int | None = None) -> None:
        if hosts.is_host0():
            save_weights(self.folder.path, Weights.of(self.spec.record, by_name(variables)), epoch)

    def _saved_result(self) -> tuple[dict[str, Any], list[Row]] | None:
        def read() -> list[Any]:
            self.folder.require_same_run(self.spec.record)
            summary = self.folder.summary()
            return [summary, self.folder.history() if summary else []]

        summary, history = hosts.broadcast_from_host0(read)
        self._callbacks.show(history)
        if not summary or (summary.get("stopped_by") == "callback" and not self._callbacks.stop_epoch):
            return None
        return summary, history

    def _begin(self) -> Items | None:
        spec = self.spec
        self.folder.require_same_run(spec.record)  # Another job may have used the folder until it was claimed.
        items = self._checkpoints.restore(warn)
        if items is None and spec.parent:
            items = spec.parent.last_checkpoint(state_shapes(self._task))
        # Last, so that a refused run leaves the folder free for a corrected one.
        self.folder.begin(spec.record, int(items["state"]["step"]) if items else 0, commits())
        save_image_list(self.folder.path, spec.data, spec.pretrained.seen if spec.pretrained else [])
        return items

    def _publish(self, new_rows: list[Row]) -> None:
        self._metrics.add(new_rows)
        for row in new_rows:
            self._display.add_row(row)
        self._callbacks.show(self.history)
        self._clock = time.perf_counter()

    def _keep_if_asked(self, state: TrainState) -> None:
        keep, epoch = self.spec.config.checkpoint.keep, len(self.history)
        if keep == "all" or epoch in keep:
            self.save_weights(on_host(state.eval_variables), epoch)

    @hosts.host0_only
    def _warn_of_epochs_not_kept(self, next_epoch: int) -> None:
        keep = self.spec.config.checkpoint.keep
        passed = {epoch for epoch in range(next_epoch) if keep == "all" or epoch in keep}
        if passed and (missing := passed - {*kept_epochs(self.folder.path)}):
            warn(f"This run passed epoch {min(missing)} without keeping it. To keep it, train in another workdir.")

    def _has_passed(self, epoch: int) -> UserError:
        return UserError(
            f"A callback stops at epoch {epoch}, which {self.folder.path} has passed. Use another workdir."
        )

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise DivergedError(f"The loss is {loss} at step {self.step:,}. Lower optimizer.learning_rate.")

    def _save(self, state: TrainState) -> None:
        state = on_host(state._replace(accumulated=None))
        # The loss is a step behind the weights, and weights that are not finite must not replace a good checkpoint.
        self._require_finite(sum(float(np.abs(w).max(initial=0)) for w in jax.tree.leaves(state.variables)))
        # An epoch's last step can be saved both before and after its evaluation, so that counts towards the number.
        self._checkpoints.save(self.step + len(self.history), to_items(state, self.progress))
        self._saved_at = time.monotonic()


def default_workdir(spec: RunSpec) -> str:
    runs = Location.of("runs")
    return str(runs / find_folder(runs, spec.record["settings"]["name"], spec.record, runs.names()))
