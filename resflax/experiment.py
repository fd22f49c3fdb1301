"""`resflax train`: trains a config, or resumes it."""

import contextlib
from threading import Event
from typing import Any, NamedTuple

import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax.analysis.inspection import gather_details
from resflax.analysis.run_report import write_run_report
from resflax.analysis.wording import accuracy_of, balance_of
from resflax.config.loading import checked, flatten
from resflax.errors import DivergedError, UserError
from resflax.models.weights import by_name, weights_sha256
from resflax.runs import identity
from resflax.runs.active import Loop
from resflax.runs.announcement import announce
from resflax.runs.checkpoints import Checkpoints
from resflax.runs.continuation import Parent
from resflax.runs.details import save_details
from resflax.runs.display import Display, say
from resflax.runs.folder import Record, Row, RunFolder, Workdir, describe_run
from resflax.runs.image_list import save_image_list
from resflax.runs.metrics import MetricsWriter
from resflax.runs.profile import write_profile
from resflax.runs.weights import Weights, save_weights
from resflax.runtime import hosts
from resflax.runtime.memory import explaining_exhaustion
from resflax.runtime.signals import stop_on_signal
from resflax.training.class_metrics import balance, is_uneven
from resflax.training.compiled import Trainer
from resflax.training.task import Workbench

Stopper = contextlib.AbstractContextManager[Event]
"""Gives the event that asks a run to save and stop."""


class Result(NamedTuple):
    summary: dict[str, Any]
    history: list[Row]


def train(config: ConfigDict, workdir: Workdir = None, data: Any = None) -> Result:
    """Train `config` in `workdir`, or resume it there, and return the summary and each epoch's metrics.

    `data` replaces `config.data.source` with arrays: `((x_train, y_train), (x_test, y_test))`, or a dict with
    those four names.
    """
    run = Run(checked(config), Workbench(data))
    return run.complete(RunFolder.of(workdir, run.record), contextlib.nullcontext(Event()))


def main(config: ConfigDict, workdir: Workdir) -> None:
    """The command: like `train`, but it saves and stops on a signal, and prints the result."""
    run = Run(config, Workbench())
    folder = RunFolder.of(workdir, run.record)
    summary, _ = run.complete(folder, stop_on_signal())
    if hosts.is_host0():
        print(
            f"Test accuracy {accuracy_of(summary)} on {summary['test_examples']:,} images"
            f" (epoch {summary['epoch']}, {summary['train_seconds']:,.1f} s of training,"
            f" {summary['images_per_second']:,.0f} images/s). Saved in {folder.path}"
        )
        data = run.bench.data(run.config)
        if is_uneven(data.train.labels, data.test.labels) and (line := balance_of(summary)):
            print(line)


class Run:
    """A checked config with its data. `record` says which run it is.

    `with_gradients` adds the size of each layer's gradient to the report, which takes one more compilation.
    """

    def __init__(self, config: ConfigDict, bench: Workbench, with_gradients: bool = False) -> None:
        self.parent = Parent(config.continue_from) if config.continue_from else None
        self.config = self.parent.with_split(config) if self.parent else config
        if pretrained := bench.pretrained(config):
            self.config = pretrained.with_architecture(self.config)
        self.bench, self.with_gradients = bench, with_gradients
        settings = flatten(self.config) | ({} if bench.arrays is None else {"data.source": None})
        parent_sha256 = self.parent.weights_sha256 if self.parent else None
        self.record = describe_run(
            settings, bench.data(self.config), parent_sha256, pretrained.sha256 if pretrained else None
        )
        require_same_everywhere(self.record)
        if self.parent:
            self.parent.require_continuable(self.record)

    def complete(self, folder: RunFolder, stopper: Stopper) -> Result:
        """Bring the run to its end in `folder`, unless it is stopped first."""

        def finished() -> list[Any] | None:
            folder.require_same_run(self.record)
            return [summary, folder.history()] if (summary := folder.summary()) else None

        with contextlib.ExitStack() as held:
            held.enter_context(hosts.explaining_loss())
            held.enter_context(explaining_exhaustion())
            if not (result := hosts.broadcast_from_host0(finished)):
                trainer = self.bench.trainer(self.config)
                hosts.broadcast_from_host0(lambda: held.enter_context(folder.claim(say)))
                if not (result := hosts.broadcast_from_host0(finished)):
                    return self._train(trainer, folder, held.enter_context(stopper))
        say(f"{folder.path} has already finished.")
        return Result(*result)

    def _train(self, trainer: Trainer, folder: RunFolder, stop: Event) -> Result:
        announce(self.config, trainer, folder)
        trainer.compile()
        try:
            with Checkpoints(folder.path) as checkpoints:
                loop = self._start(trainer, folder, checkpoints, stop)
                with MetricsWriter(folder.path) as metrics, Display(trainer.total_steps) as display:
                    weights = loop.run(metrics, display)
                scores, logits = loop.results(weights)
        except DivergedError as error:
            message = str(error)
            hosts.broadcast_from_host0(lambda: folder.diverge(message))
            hosts.broadcast_from_host0(lambda: write_run_report(folder))
            raise
        summary = scores | {
            **{f"test_{key}": value for key, value in balance(trainer.data.test.labels, logits.argmax(axis=1)).items()},
            "test_examples": len(logits),
            "parameters": trainer.parameters,
            "flops": trainer.flops(),
            "device": trainer.hardware.name,
            "devices": trainer.devices.count,
            "precision": jnp.dtype(trainer.hardware.dtype).name,
            "weights_sha256": weights_sha256(weights),
        }

        def finish() -> list[Any]:
            save_weights(folder.path, Weights.of(self.record, by_name(weights)))
            try:
                save_details(folder.path, gather_details(trainer, weights, "test", logits, self.with_gradients))
                write_run_report(folder, summary)
            finally:  # After the report, so that a kill cannot lose that. But no fault in it may lose the result.
                folder.finish(summary)
            return [summary, loop.progress.history]

        return Result(*hosts.broadcast_from_host0(finish))

    def _start(self, trainer: Trainer, folder: RunFolder, checkpoints: Checkpoints, stop: Event) -> Loop:
        def open_folder() -> Any:
            start = checkpoints.restore(say)
            if start is None and self.parent:
                start = self.parent.last_checkpoint(trainer.state_shapes())
            folder.begin(self.record)  # Last, so that a refused run leaves the folder free for a corrected one.
            pretrained = self.bench.pretrained(self.config)
            save_image_list(folder.path, trainer.data, pretrained.seen if pretrained else [])
            return start

        start = hosts.broadcast_from_host0(open_folder)
        if self.config.profile:
            write_profile(trainer, folder.path / "profile")
            say(f"Wrote a profile to {folder.path / 'profile'}")
        return Loop(trainer, start, checkpoints, self.config.checkpoint.every_seconds, stop)


def require_same_everywhere(record: Record) -> None:
    changes = identity.differences(hosts.broadcast_from_host0(lambda: identity.as_json(record)), record)
    if hosts.all_max(len(changes))[0]:
        detail = f" Beside the first, in this one {'; '.join(changes)}." if changes else ""
        raise UserError(f"The processes were given different runs.{detail} Give each the same config and data.")
