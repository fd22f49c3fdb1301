"""The report of one run, from whatever its folder holds so far."""

import collections
from typing import Any

import numpy as np

from resflax.analysis import pictures, run_charts
from resflax.analysis.page import write_page
from resflax.analysis.wording import accuracy_of, command_for
from resflax.runs.details import Details, load_details
from resflax.runs.folder import RunFolder


def write_run_report(
    folder: RunFolder, summary: dict[str, Any] | None = None, details: Details | None = None, note: str = ""
) -> None:
    """`summary` and `details` are those in the folder unless they are given."""
    record, history = folder.record(), folder.history()
    assert record is not None
    summary, details = summary or folder.summary(), details or load_details(folder.path)
    names = list(record["class_names"])
    shown = {"curves": run_charts.curves(history)} if history else {}
    mistakes = describe_mistakes(details, names) if details else []
    if details:
        shown["confusion"] = run_charts.confusion(details["labels"], details["predicted"], names)
        zoom = max(96 // details["example"].shape[1], 1)
        shown |= {m["picture"]: pictures.image_png(m["image"], zoom) for m in mistakes}
        shown["example"] = pictures.image_png(details["example"], zoom)
    if "filters" in details:
        shown["filters"] = pictures.filters_png(details["filters"])
        shown["feature-maps"] = pictures.feature_maps_png(details["feature_maps"])
    columns = [details[f"layer_{key}"].tolist() for key in ("names", "outputs", "parameters", "flops") if details]
    write_page(
        folder.path,
        "run.html",
        shown,
        title=record["settings"]["name"],
        record=record,
        summary=summary,
        accuracy=accuracy_of(summary) if summary else None,
        divergence=None if summary else folder.divergence(),
        epochs_done=len(history),
        note=note,
        split=str(details.get("split", "")),
        classes=class_scores(details["labels"], details["predicted"], names) if details else [],
        mistakes=mistakes,
        layers=list(zip(*columns, strict=True)),
        command=command_for(record["settings"]),
    )


def class_scores(labels: np.ndarray, predicted: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    """Precision and recall by class. Either is None where it would divide by zero."""
    is_right = labels == predicted
    images, guesses, right = (np.bincount(x, minlength=len(names)) for x in (labels, predicted, labels[is_right]))
    confusions = collections.Counter(zip(labels[~is_right].tolist(), predicted[~is_right].tolist(), strict=True))
    usual = {label: f"{names[guess]} ({count:,})" for (label, guess), count in reversed(confusions.most_common())}
    return [
        {
            "name": name,
            "images": int(images[c]),
            "recall": right[c] / images[c] if images[c] else None,
            "precision": right[c] / guesses[c] if guesses[c] else None,
            "f1": 2 * right[c] / (images[c] + guesses[c]) if images[c] + guesses[c] else None,
            "mistaken_for": usual.get(c, ""),
        }
        for c, name in enumerate(names)
    ]


def describe_mistakes(details: Details, names: list[str]) -> list[dict[str, Any]]:
    found = zip(details["mistakes"], details["mistake_confidence"], details["mistake_images"], strict=True)
    return [
        {
            "picture": f"mistake-{rank:02}",
            "image": image,
            "index": int(index),
            "label": names[details["labels"][index]],
            "predicted": names[details["predicted"][index]],
            "confidence": float(confidence),
        }
        for rank, (index, confidence, image) in enumerate(found, 1)
    ]
