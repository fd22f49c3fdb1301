"""Results in words, the same on the terminal and in a report."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from resflax.config.loading import flatten, get_config, nest, shipped_configs, unread
from resflax.config.settings import SETTINGS, with_defaults
from resflax.data.dataset import Dataset
from resflax.runs.identity import as_json
from resflax.training.class_metrics import is_uneven


def accuracy_of(scores: Mapping[str, Any], prefix: str = "test_") -> str:
    plain = scores.get(f"{prefix}accuracy_without_tta")
    beside = "" if plain is None else f" with test-time augmentation and {plain:.2%} without"
    return f"{scores[prefix + 'accuracy']:.2%}{beside}"


def balance_of(scores: Mapping[str, Any], prefix: str = "test_") -> str:
    if f"{prefix}balanced_accuracy" not in scores:
        return ""
    balanced, baseline = (scores[prefix + key] for key in ("balanced_accuracy", "majority_baseline"))
    return f"Balanced accuracy {balanced:.2%}; always answering the commonest class would score {baseline:.2%}."


def describe_data(data: Dataset, offer_weights: bool) -> list[str]:
    """The data's notes and, if its classes are uneven, their counts. Of many, only the largest and smallest."""
    if not is_uneven(data.train.labels):
        return [*data.notes]
    counts = {name: np.bincount(y, minlength=len(data.class_names)) for name, (_, y) in data.splits().items()}
    order = np.argsort(-counts["train"], kind="stable")
    rows = [[data.class_names[c], *(f"{count[c]:,}" for count in counts.values())] for c in order]
    if len(rows) > 21:
        rows[10:-10] = [[f"({len(rows) - 20:,} more)", *[""] * len(counts)]]
    offer = " To make each count alike in training, set loss.class_weights=balanced." * offer_weights
    return [*data.notes, f"The classes are uneven.{offer}", as_text([["class", *counts], *rows], words=[0])]


def command_for(saved: Mapping[str, Any]) -> str:
    """A command that needs no config file: a shipped config, and the ways in which the `saved` settings differ."""
    settings = with_defaults(saved)
    name = settings["name"] if settings["name"] in shipped_configs() else "quickstart"
    base, ignored = flatten(get_config(name)), {"name", "data.manual_dir", *unread(nest(settings))}
    settings["data.source"] = settings["data.source"] or "YOUR_ARRAYS.npz"
    changed = [key for key in SETTINGS if key not in ignored and as_json(settings[key]) != as_json(base[key])]
    return shlex.join(["resflax", f"--config={name}", *(f"--config.{key}={settings[key]}" for key in changed)])


def results_table(results: Mapping[str, Any]) -> list[list[str]]:
    """A study's table, with its heading as the first row. Columns that would be empty are left out."""

    def shown(value: float | None, form: str, scale: float = 1) -> str:
        return "" if value is None else format(value * scale, form)

    def row(variant: Mapping[str, Any]) -> dict[str, str]:
        difference = variant["difference"] or {}
        unfinished = [f"{variant[status]} {status}" for status in ("diverged", "pending") if variant[status]]
        return {
            "variant": variant["variant"],
            "runs": ", ".join([str(variant["finished"]), *unfinished]),
            results["metric"].replace("_", " "): shown(variant["mean"], ".2%"),
            "std": shown(variant["std"], ".2f", 100),
            "without TTA": shown(variant["mean_without_tta"], ".2%"),
            "train accuracy": shown(variant["train_accuracy"], ".2%"),
            "train seconds": shown(variant["train_seconds"], ",.1f"),
            "difference": shown(difference.get("mean"), "+.2f", 100),
            "95% interval": " to ".join(shown(end, "+.2f", 100) for end in difference.get("interval") or ()),
            "verdict": difference.get("verdict", "baseline"),
        }

    rows = [row(variant) for variant in results["variants"]]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return [columns, *([row[column] for column in columns] for row in rows)]


def conclusions(results: Mapping[str, Any], folder: str) -> list[str]:
    """The sentences that go below the table."""
    lines = []
    if len(results["variants"]) > 1:
        lines += [
            f"Differences are in points from {results['baseline']}, paired by seed. std is the spread of one run."
        ]
    if len(results["variants"]) > 2:
        lines += ["Each interval stands alone: where there is no real difference, one in twenty will still show one."]
    lines += [
        f"{r['variant']} diverged with seed {r['seed']}. {r['message']}" for r in results["runs"] if "message" in r
    ]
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


def as_text(table: list[list[str]], words: Sequence[int] = (0, 1, -1)) -> str:
    """The columns in `words` are aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    words = [column % len(widths) for column in words]
    aligned = [
        [(str.ljust if i in words else str.rjust)(*cell) for i, cell in enumerate(zip(row, widths, strict=True))]
        for row in table
    ]
    return "\n".join("  ".join(row).rstrip() for row in aligned)
