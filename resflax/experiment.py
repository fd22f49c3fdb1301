"""One whole run, from top to bottom. docs/code.md says where each part of it lives."""

import contextlib
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from ml_collections import ConfigDict

from resflax.analysis.inspection import gather_details, gradient_details, look_for, with_training_sample
from resflax.analysis.notebook import Result
from resflax.analysis.run_report import write_run_report
from resflax.config.loading import checked
from resflax.errors import DivergedError
from resflax.models.network import Variables
from resflax.models.weights import weights_sha256
from resflax.runs.active import ActiveRun, Signals, open_run
from resflax.runs.details import save_details
from resflax.runs.folder import Workdir
from resflax.runs.spec import RunSpec, specify
from resflax.runs.stopping import Callback
from resflax.runtime import hosts
from resflax.training.batches import Feed
from resflax.training.class_metrics import balance, on_unrelated
from resflax.training.compiled import take_steps
from resflax.training.evaluation import Logits, Metrics
from resflax.training.flops import count_flops
from resflax.training.initialize import count_parameters, reset_metrics
from resflax.training.metrics import epoch_metrics
from resflax.training.state import TrainState
from resflax.training.task import Task


def train(config: ConfigDict, workdir: Workdir = None, data: Any = None, callbacks: Iterable[Callback] = ()) -> Result:
    """Train `config` in `workdir`, or resume it there, and return the summary and each epoch's metrics.

    `data` replaces `config.data.source` with arrays: `((x_train, y_train), (x_test, y_test))`, or a dict with those
    four names. Each of `callbacks` gets each epoch's metrics as a dict, and ends the run by returning True.
    """
    return run_experiment(specify(checked(config), data), workdir, callbacks)


def run_experiment(
    spec: RunSpec,
    workdir: Workdir,
    callbacks: Iterable[Callback] = (),
    signals: Signals | None = None,
    task: Task | None = None,
    with_gradients: bool = False,
) -> Result:
    """Bring a run to its end. A study passes a `task` that its runs share, and reports their gradients by layer."""
    with open_run(spec, workdir, callbacks, signals) as run:
        if run.result:
            return Result.of(*run.result, run.folder.path)
        task = task or spec.make_task()
        state, test_logits = run.start(task), None
        try:
            while not run.is_over():
                state = train_epoch(task, state, run)
                evaluation, test_logits = evaluate_epoch(task, state, run)
                metrics = epoch_metrics(state, evaluation, task.examples_in(len(run.history)))
                run.log_epoch(state, metrics)
                state = reset_metrics(task, state)
            return finish(task, state, run, test_logits, with_gradients)
        except DivergedError as error:
            run.stop_writing()
            message = str(error)
            hosts.broadcast_from_host0(lambda: run.folder.diverge(message))
            hosts.broadcast_from_host0(lambda: write_run_report(run.folder))
            raise


def train_epoch(task: Task, state: TrainState, run: ActiveRun) -> TrainState:
    """Take the steps that are left of the current epoch. Each is `get_batch` and `train_step`, compiled together."""
    end = (len(run.history) + 1) * task.steps_per_epoch
    with contextlib.closing(Feed(task, len(run.history), run.step)) as feed:
        while run.step < end:
            run.save_or_stop_if_due(state)
            for chunk, steps in feed.cover(run.steps_until_next_wait(end)):
                state = take_steps(task, state, chunk, steps)
            run.advance(state)
    return state


def evaluate_epoch(task: Task, state: TrainState, run: ActiveRun) -> tuple[dict[str, float], Logits | None]:
    """Evaluate on the validation split if there is one, and otherwise on the test set.

    The last epoch's pass over the test set is also the run's final one, so its logits are returned too.
    """
    split = "validation" if task.data.validation else "test"
    if not len(task.splits[split].labels):
        return {}, None
    is_final = split == "test" and run.step == task.total_steps
    images = task.splits[split].images
    if split == "test" and not is_final and task.config.test.preview:
        images = task.data.test.take(slice(task.config.test.preview)).images
    evaluator = task.evaluator if is_final else task.quick_evaluator
    logits = evaluator.logits(state.eval_variables, images, between=lambda: run.save_or_stop_if_due(state))
    metrics = Metrics.of(logits.plain, task.data.splits()[split].labels[: len(images)])
    return {f"{split}_loss": metrics.loss, f"{split}_accuracy": metrics.accuracy}, logits if is_final else None


def finish(task: Task, state: TrainState, run: ActiveRun, test_logits: Logits | None, with_gradients: bool) -> Result:
    """Evaluate the final weights, and write them, the report and the summary."""
    variables, epoch = run.final_variables(state), run.progress.best_epoch or len(run.history)

    def final_logits(split: str) -> Logits:
        images, placed = task.splits[split].images, task.devices.put(variables)
        return task.evaluator.logits(placed, images, between=lambda: run.save_or_stop_if_due(state))

    summary = {key: value for key, value in run.history[epoch - 1].items() if key.startswith("validation")}
    if summary and len(task.evaluator.views) > 1:
        # Views change the ranking of runs, so a validation split that is to rank them must have them too.
        summary |= final_metrics(task, "validation", final_logits("validation"))
    if len(task.data.test.labels):
        data, split, logits = task.data, "test", test_logits or final_logits("test")
        summary |= final_metrics(task, "test", logits) | describe_test(task, logits)
    else:
        data, split = with_training_sample(task.data), "train"
        logits = task.evaluator.logits(task.devices.put(variables), data.train.images)
        summary |= {"test_loss": None, "test_accuracy": None, "test_examples": 0}
    summary |= describe_training(task, run, variables, epoch, task.evaluator.passes(logits) * (split == "test"))
    run.stop_writing()

    def write() -> list[Any]:
        run.save_weights(variables)
        if run.stopped_by() == "callback":  # These must outlive a later call that takes the run to its end.
            run.save_weights(variables, epoch)
        try:
            details = gather_details(look_for(task), variables, data, split, logits.mean, task.layers)
            save_details(run.folder.path, details | (gradient_details(task, variables) if with_gradients else {}))
            write_run_report(run.folder, summary)
        finally:  # After the report, so that a kill cannot lose that. But no fault in it may lose the result.
            run.folder.finish(summary)
        return [summary, run.history]

    saved_summary, history = hosts.broadcast_from_host0(write)
    return Result.of(saved_summary, history, run.folder.path)


def final_metrics(task: Task, split: str, logits: Logits) -> dict[str, float]:
    labels = task.data.splits()[split].labels
    loss, accuracy = Metrics.of(logits.mean, labels)
    metrics = {f"{split}_loss": loss, f"{split}_accuracy": accuracy}
    if len(task.evaluator.views) > 1:
        metrics[f"{split}_accuracy_without_tta"] = Metrics.of(logits.plain, labels).accuracy
    return metrics


def describe_test(task: Task, logits: Logits) -> dict[str, Any]:
    labels, predicted = task.data.test.labels, logits.mean.argmax(axis=1)
    scores = balance(labels, predicted) | on_unrelated(labels, predicted, task.data.is_related_to_training())
    return {f"test_{key}": value for key, value in scores.items()} | {"test_examples": len(labels)}


def describe_training(task: Task, run: ActiveRun, variables: Variables, epoch: int, test_passes: int) -> dict[str, Any]:
    """Return the rest of the summary, for the `variables` of `epoch`."""
    seconds, stopped_by = run.progress.train_seconds, run.stopped_by()
    return {
        "epoch": epoch,
        **({"stopped_by": stopped_by, "stopped_at_epoch": len(run.history)} if stopped_by else {}),
        "steps": run.step,
        "train_seconds": seconds,
        "images_per_second": sum(map(task.examples_in, range(len(run.history)))) / seconds,
        "parameters": count_parameters(task),
        "flops": count_flops(task, len(run.history), test_passes),
        "device": task.hardware.name,
        "devices": task.devices.count,
        "precision": jnp.dtype(task.hardware.dtype).name,
        "weights_sha256": weights_sha256(variables),
    }
