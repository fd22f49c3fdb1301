"""Gathers a study's runs into the contents of `results.json`."""

import numbers
from typing import Any

from resflax.analysis.intervals import FEW, wilson_interval
from resflax.analysis.statistics import describe, paired_difference, t_interval
from resflax.runs.folder import RunFolder
from resflax.runs.location import Location

Manifest = dict[str, Any]
"""The contents of `study.json`."""
Results = dict[str, Any]
FROM_SUMMARY = ("test_accuracy", "test_accuracy_without_tta", "validation_accuracy", "validation_accuracy_without_tta")


def collect(folder: Location, manifest: Manifest) -> Results:
    """Gather a study's results. A grid is judged on validation, since a winner chosen on test would be flattered."""
    metric = "validation_accuracy" if manifest["grid"] else "test_accuracy"
    runs = [run | outcome(RunFolder(folder / run["folder"])) for run in manifest["runs"]]
    own = {name: [run for run in runs if run["variant"] == name] for name in manifest["variants"]}
    finished = {name: [run for run in own[name] if run["status"] == "finished"] for name in own}
    scores = {name: {run["seed"]: run[metric] for run in finished[name]} for name in own}
    baseline = next(iter(own))
    variants = [
        {
            "variant": name,
            **{
                status: sum(run["status"] == status for run in own[name])
                for status in ("finished", "diverged", "pending")
            },
            **describe(list(scores[name].values())),
            **(uncertainty(finished[name], manifest.get("folds")) if metric == "test_accuracy" else {}),
            "mean_without_tta": mean_of(finished[name], f"{metric}_without_tta"),
            **(
                {"mean_unrelated": unrelated}
                if (unrelated := mean_of(finished[name], "test_unrelated_accuracy")) is not None
                else {}
            ),
            "train_accuracy": mean_of(finished[name], "train_accuracy"),
            "train_seconds": mean_of(finished[name], "train_seconds"),
            "difference": None if name == baseline else paired_difference(scores[name], scores[baseline]),
        }
        for name in own
    ]
    results = {"name": manifest["name"], "metric": metric, "baseline": baseline, "variants": variants, "runs": runs}
    results |= {"folds": manifest["folds"]} if "folds" in manifest else {}
    return results | ({"winner": winner(manifest, variants, finished)} if manifest["grid"] else {})


def outcome(run: RunFolder) -> dict[str, Any]:
    if summary := run.summary():
        scores = {
            key: summary[key]
            for key in (
                *FROM_SUMMARY,
                "test_examples",
                "test_unrelated_accuracy",
                "train_seconds",
                "stopped_by",
                "stopped_at_epoch",
            )
            if key in summary
        }
        history = run.history()
        return {"status": "finished", **scores, "train_accuracy": history[-1]["train_accuracy"] if history else None}
    if message := run.divergence():
        return {"status": "diverged", "test_accuracy": None, "message": message}
    return {"status": "pending", "test_accuracy": None}


def uncertainty(runs: list[dict[str, Any]], folds: int | None) -> dict[str, Any]:
    """Return the 95% interval of the mean score, for a cross-validation or a small test set.

    Folds share training images and may agree by chance, so their t-interval is widened to Wilson's on all the images.
    """
    scores = [run["test_accuracy"] for run in runs]
    examples = sum({run["seed"] % (folds or 1): run["test_examples"] for run in runs}.values())
    if not runs or (not folds and examples >= FEW):
        return {}
    ends = wilson_interval(sum(scores) / len(scores), examples) + (t_interval(scores) if len(runs) > 1 else [])
    return {"examples": examples, "interval": [max(min(ends), 0), min(max(ends), 1)]}


def mean_of(runs: list[dict[str, Any]], key: str) -> float | None:
    return describe([run[key] for run in runs if run.get(key) is not None])["mean"]


def winner(manifest: Manifest, variants: list[dict[str, Any]], finished: dict[str, Any]) -> dict[str, Any] | None:
    """Describe a grid's best variant among those that never diverged, or return None until every run has ended."""
    sound = [variant for variant in variants if not variant["diverged"]]
    if not sound or any(variant["pending"] for variant in variants):
        return None
    name = max(sound, key=lambda variant: variant["mean"])["variant"]
    return {
        "variant": name,
        "folder": max(finished[name], key=lambda run: run["validation_accuracy"])["folder"],
        "test_accuracy": mean_of(finished[name], "test_accuracy"),
        "test_accuracy_without_tta": mean_of(finished[name], "test_accuracy_without_tta"),
        "edges": edges(manifest["variants"], name),
    }


def edges(points: dict[str, dict[str, Any]], name: str) -> dict[str, str]:
    """Return the numeric settings in which no point of the grid lies beyond `name`. Nothing lies below zero."""
    found = {}
    for key, value in points[name].items():
        tried = [point[key] for point in points.values()]
        numeric = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in tried)
        if numeric and len(set(tried)) > 1 and value != 0 and value in (min(tried), max(tried)):
            found[key] = "lowest" if value == min(tried) else "highest"
    return found
