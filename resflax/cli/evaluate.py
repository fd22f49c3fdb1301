"""`resflax evaluate`: scores a finished run on its own test set, or on other labelled images."""

import json
import unicodedata
from typing import Any

import numpy as np

from resflax.analysis.wording import accuracy_of, as_text, balance_of
from resflax.data.dataset import Split, name_some
from resflax.data.shapes import fit_all
from resflax.data.sources import load_for_evaluation
from resflax.errors import UserError
from resflax.inference.classifier import Classifier
from resflax.inference.load import load
from resflax.runs.display import say
from resflax.runs.folder import RunFolder
from resflax.runs.image_list import seen_by
from resflax.runs.location import Location
from resflax.runs.own_data import own_data
from resflax.runs.weights import finished_run
from resflax.training.class_metrics import balance, class_scores, is_uneven
from resflax.training.evaluation import Metrics


def main(workdir: str, source: str | None, as_json: bool, trust_code: bool) -> None:
    classifier, folder = load(workdir, trust_code), RunFolder(Location.of(workdir))
    split = other_images(source, classifier) if source else own_test_set(folder)
    scores = score(classifier, split, seen_by(folder.path))
    print(json.dumps(scores) if as_json else describe(scores, is_uneven(split.labels)))


def own_test_set(folder: RunFolder) -> Split:
    try:
        return own_data(finished_run(folder)[0]).test
    except UserError as error:
        raise UserError(f"{error}\nTo score other labelled images, name them with --data.") from error


def other_images(source: str, classifier: Classifier) -> Split:
    """Classes match by name, so the source may hold only some of them, in any order."""
    (images, labels), names, notes = load_for_evaluation(source, classifier.image_shape)
    for note in notes:
        say(note)
    known = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classifier.class_names)}
    numbers = np.array([known.get(unicodedata.normalize("NFC", name), -1) for name in names], np.int32)
    if unknown := [names[label] for label in np.unique(labels) if numbers[label] < 0]:
        raise UserError(f"{source} has {name_some(unknown)}, but the run knows {name_some([*known])}. Name them alike.")
    return Split(fit_all(images, classifier.image_shape) if isinstance(images, np.ndarray) else images, numbers[labels])


def score(classifier: Classifier, split: Split, seen: list[int]) -> dict[str, Any]:
    logits, labels = classifier.score(split.images), split.labels
    (loss, accuracy), predicted = Metrics.of(logits.mean, labels), logits.mean.argmax(axis=1)
    scores: dict[str, Any] = {"accuracy": accuracy, "loss": loss, "examples": len(labels)}
    if len(classifier.views) > 1:
        scores["accuracy_without_tta"] = Metrics.of(logits.plain, labels).accuracy
    if split.digests is not None and not (is_new := ~np.isin(split.digests, np.array(seen, np.uint64))).all():
        right = (predicted == labels)[is_new]
        scores["unseen"] = {"examples": len(right), "accuracy": float(right.mean()) if len(right) else None}
    return scores | balance(labels, predicted) | {"classes": class_scores(labels, predicted, classifier.class_names)}


def describe(scores: dict[str, Any], uneven: bool) -> str:
    def row(c: dict[str, Any]) -> list[str]:
        shares = ("" if c[key] is None else f"{c[key]:.1%}" for key in ("recall", "precision", "f1"))
        return [c["name"], f"{c['images']:,}", *shares, c["mistaken_for"]]

    heading = ["class", "images", "recall", "precision", "F1", "most often taken for"]
    lines = [f"Accuracy {accuracy_of(scores, '')} on {scores['examples']:,} images. Loss {scores['loss']:.4f}."]
    if unseen := scores.get("unseen"):
        others = f" On the other {unseen['examples']:,} its accuracy is {unseen['accuracy'] or 0:.2%}."
        count = scores["examples"] - unseen["examples"]
        lines += [
            f"The run saw {count:,} of them in training, which flatters the score.{others * bool(unseen['examples'])}"
        ]
    lines += [balance_of(scores, "")] * uneven
    return "\n".join([*lines, "", as_text([heading, *map(row, scores["classes"])], words=(0, -1))])
