"""`resflax evaluate`: scores a finished run on its own test set, or on other labelled images."""

import json
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from resflax.analysis.wording import accuracy_of, balance_of, interval_of, unrelated_of
from resflax.config.loading import nest
from resflax.data.dataset import Dataset, Split, name_some
from resflax.data.files.folders import reading_of
from resflax.data.files.listing import Reading
from resflax.data.sources import load_for_evaluation
from resflax.errors import UserError
from resflax.inference.classifier import Classifier
from resflax.runs.display import as_text
from resflax.runs.folder import RunFolder
from resflax.runs.image_list import seen_by
from resflax.runs.location import Location
from resflax.runs.migration import settings_of
from resflax.runs.own_data import own_data
from resflax.runs.sources import file_of
from resflax.runs.weights import saved_record
from resflax.runtime.log import warn
from resflax.training.class_metrics import is_uneven, on_unrelated


def main(classifier: Classifier, workdir: str, source: str | None, as_json: bool) -> None:
    place = Location.of(workdir)
    if source:
        split, is_related = other_images(source, classifier, reading_for(source, place)), None
    else:
        data = own_dataset(place)
        split, is_related = data.test, data.is_related_to_training()
    logits = classifier.view_logits(split.images)
    scores = classifier.metrics(logits, split.labels) | on_unseen(split, logits.mean, seen_by(place))
    if is_related is not None:
        scores |= on_unrelated(split.labels, logits.mean.argmax(axis=1), is_related)
    print(json.dumps(scores) if as_json else describe(scores, is_uneven(split.labels)))


def reading_for(source: str, place: Location) -> Reading:
    """Read the run's own source as the run did. Any other has its labels in the columns of the same names."""
    record = {} if file_of(place.path) else saved_record(RunFolder(place))
    if not record:
        return Reading()
    reading = reading_of(nest(settings_of(record)).data)
    if record.get("data_path") == str(Path(source).expanduser().resolve()):
        return reading
    return Reading(columns=reading.columns)


def own_dataset(place: Location) -> Dataset:
    try:
        if file_of(place.path):
            raise UserError(f"{place} holds weights, and no data.")
        data = own_data(saved_record(RunFolder(place)))
        if not len(data.test.labels):
            raise UserError("The run trained on all of its images.")
        return data
    except UserError as error:
        raise UserError(f"{error}\nTo score other labelled images, name them with --data.") from error


def other_images(source: str, classifier: Classifier, reading: Reading) -> Split:
    """Load labelled images. Classes match by name, so `source` may hold only some of them, in any order."""
    (images, labels), names, notes = load_for_evaluation(
        source, classifier.preparation, reading, classifier.class_names
    )
    for note in notes:
        warn(note)
    known = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classifier.class_names)}
    numbers = np.array([known.get(unicodedata.normalize("NFC", name), -1) for name in names], np.int32)
    if unknown := [names[label] for label in np.unique(labels) if numbers[label] < 0]:
        raise UserError(f"{source} has {name_some(unknown)}, but the run knows {name_some([*known])}. Name them alike.")
    return Split(images, numbers[labels])


def on_unseen(split: Split, logits: np.ndarray, seen: list[int]) -> dict[str, Any]:
    """Score the images that the run has not `seen` apart, if it has seen any of the others."""
    if split.digests is None or (is_new := ~np.isin(split.digests, np.array(seen, np.uint64))).all():
        return {}
    right = (logits.argmax(axis=1) == split.labels)[is_new]
    return {"unseen": {"examples": len(right), "accuracy": float(right.mean()) if len(right) else None}}


def describe(scores: dict[str, Any], uneven: bool) -> str:
    def row(c: dict[str, Any]) -> list[str]:
        shares = ("" if c[key] is None else f"{c[key]:.1%}" for key in ("recall", "precision", "f1"))
        return [c["name"], f"{c['images']:,}", *shares, c["mistaken_for"]]

    heading = ["class", "images", "recall", "precision", "F1", "most often taken for"]
    lines = [f"Accuracy {accuracy_of(scores, '')} on {scores['examples']:,} images. Loss {scores['loss']:.4f}."]
    lines[0] += interval_of(scores, "") + unrelated_of(scores, "")
    if unseen := scores.get("unseen"):
        others = f" On the other {unseen['examples']:,} its accuracy is {unseen['accuracy'] or 0:.2%}."
        count = scores["examples"] - unseen["examples"]
        lines += [
            f"The run saw {count:,} of them in training, which flatters the score.{others * bool(unseen['examples'])}"
        ]
    lines += [balance_of(scores, "")] * uneven
    return "\n".join([*lines, "", as_text([heading, *map(row, scores["classes"])], words=(0, -1))])
