"""Results in words, the same on the terminal and in a report."""

import shlex
from collections.abc import Mapping
from typing import Any

from resflax.analysis.intervals import FEW, wilson_interval
from resflax.config.loading import as_json, flatten, get_config, nest, shipped_configs, unread
from resflax.config.settings import SETTINGS, with_defaults


def accuracy_of(scores: Mapping[str, Any], prefix: str = "test_") -> str:
    plain = scores.get(f"{prefix}accuracy_without_tta")
    beside = "" if plain is None else f" with test-time augmentation and {plain:.2%} without"
    return f"{scores[prefix + 'accuracy']:.2%}{beside}"


def interval_of(scores: Mapping[str, Any], prefix: str = "test_") -> str:
    """Give the 95% interval of a score on few images, with a space in front."""
    if not 0 < (examples := scores[f"{prefix}examples"]) < FEW:
        return ""
    low, high = wilson_interval(scores[f"{prefix}accuracy"], examples)
    return f" On so few, its 95% interval is {low:.1%} to {high:.1%}."


def balance_of(scores: Mapping[str, Any], prefix: str = "test_") -> str:
    if f"{prefix}balanced_accuracy" not in scores:
        return ""
    balanced, baseline = (scores[prefix + key] for key in ("balanced_accuracy", "majority_baseline"))
    return f"Balanced accuracy {balanced:.2%}; always answering the commonest class would score {baseline:.2%}."


def unrelated_of(scores: Mapping[str, Any], prefix: str = "test_") -> str:
    """Give the accuracy on the images with no relative in training, with a space in front, if any other has one."""
    if (count := scores.get(f"{prefix}unrelated_examples")) is None:
        return ""
    if not count:
        return " Every one of those images has a copy, a near copy or its subject in training."
    accuracy = scores[f"{prefix}unrelated_accuracy"]
    return f" On the {count:,} with no copy, near copy or subject in training, it is {accuracy:.2%}."


def headline(summary: Mapping[str, Any], folder: str) -> str:
    """Give a finished run's result in a sentence."""
    if not summary["test_examples"]:
        trained = f"Trained for {summary['epoch']} epochs in {summary['train_seconds']:,.1f} s"
        return f"{trained}, with no test set. Saved in {folder}"
    return (
        f"Test accuracy {accuracy_of(summary)} on {summary['test_examples']:,} images"
        f" (epoch {summary['epoch']}, {summary['train_seconds']:,.1f} s of training,"
        f" {summary['images_per_second']:,.0f} images/s).{interval_of(summary)}{unrelated_of(summary)}"
        f"{early_ending(summary)} Saved in {folder}"
    )


def early_ending(summary: Mapping[str, Any]) -> str:
    """Say what stopped a run before its last epoch, with a space in front, or nothing if it ran to its end."""
    causes = {"callback": "A callback", "patience": "train.patience"}
    cause = causes.get(summary.get("stopped_by", ""))
    return f" {cause} stopped it after epoch {summary['stopped_at_epoch']}." if cause else ""


def command_for(saved: Mapping[str, Any]) -> str:
    """Return a command that needs no config file: a shipped config, and how the `saved` settings differ from it."""
    settings = with_defaults(saved)
    name = settings["name"] if settings["name"] in shipped_configs() else "quickstart"
    base, ignored = flatten(get_config(name)), {"name", "data.manual_dir", *unread(nest(settings))}
    settings["data.source"] = settings["data.source"] or "YOUR_ARRAYS.npz"
    changed = [key for key in SETTINGS if key not in ignored and as_json(settings[key]) != as_json(base[key])]
    return shlex.join(["resflax", f"--config={name}", *(f"--config.{key}={settings[key]}" for key in changed)])


def shown(value: float | None, form: str, scale: int = 1) -> str:
    return "" if value is None else format(value * scale, form)


def as_table(rows: list[dict[str, str]]) -> list[list[str]]:
    """Return `rows` below a row of their headings. Columns that would be empty are left out."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return [columns, *([row[column] for column in columns] for row in rows)]


def results_table(results: Mapping[str, Any]) -> list[list[str]]:
    """Return a study's table, with its heading as the first row."""

    def row(variant: Mapping[str, Any]) -> dict[str, str]:
        difference = variant["difference"] or {}
        unfinished = [f"{variant[status]} {status}" for status in ("diverged", "pending") if variant[status]]
        return {
            "variant": variant["variant"],
            "runs": ", ".join([str(variant["finished"]), *unfinished]),
            results["metric"].replace("_", " "): shown(variant["mean"], ".2%"),
            "std": shown(variant["std"], ".2f", 100),
            "without TTA": shown(variant["mean_without_tta"], ".2%"),
            "on unrelated test images": shown(variant.get("mean_unrelated"), ".2%"),
            "train accuracy": shown(variant["train_accuracy"], ".2%"),
            "train seconds": shown(variant["train_seconds"], ",.1f"),
            "difference": shown(difference.get("mean"), "+.2f", 100),
            "95% interval": " to ".join(shown(end, "+.2f", 100) for end in difference.get("interval") or ()),
            "verdict": difference.get("verdict", "baseline"),
        }

    return as_table([row(variant) for variant in results["variants"]])


def conclusions(results: Mapping[str, Any], folder: str) -> list[str]:
    """Return the sentences that go below a study's table."""
    lines = []
    for variant in results["variants"]:
        if interval := variant.get("interval"):
            images = f"{variant['examples']:,} images" + (f" in {results['folds']} folds" if "folds" in results else "")
            between = f"{interval[0]:.1%} to {interval[1]:.1%}"
            lines += [f"{variant['variant']}: {variant['mean']:.2%} on {images}, with a 95% interval of {between}."]
    if len(results["variants"]) > 1:
        lines += [
            f"Differences are in points from {results['baseline']}, paired by seed. std is the spread of one run."
        ]
    if len(results["variants"]) > 2:
        lines += ["Each interval stands alone: where there is no real difference, one in twenty will still show one."]
    lines += [
        f"{r['variant']} diverged with seed {r['seed']}. {r['message']}" for r in results["runs"] if "message" in r
    ]
    stopped = [run for run in results["runs"] if run.get("stopped_by") == "callback"]
    lines += [f"{run['variant']} with seed {run['seed']} is not a whole run.{early_ending(run)}" for run in stopped]
    if pending := sum(variant["pending"] for variant in results["variants"]):
        lines += [f"{pending} of {len(results['runs'])} runs have not finished."]
    if best := results.get("winner"):
        lines += [f"{best['variant']} wins on validation. Its mean test accuracy is {accuracy_of(best)}."]
        lines += [f"Its best run is {folder}/{best['folder']}"]
        for key, end in best["edges"].items():
            lines += [f"It lies at the edge of the grid, with the {end} {key} tried. Extend the grid that way."]
    elif "winner" in results and not pending:
        lines += ["No variant wins, because each of them diverged."]
    return lines
