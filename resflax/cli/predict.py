"""`resflax predict`: classifies image files, and prints CSV or JSON Lines."""

import json
from pathlib import Path

from resflax.data.dataset import list_some
from resflax.data.files.walking import find_images
from resflax.errors import UserError
from resflax.inference.classifier import Classifier, Prediction
from resflax.runs import spreadsheet
from resflax.runtime.log import warn


def main(classifier: Classifier, paths: list[str], top_k: int, as_lines: bool) -> None:
    files, failures = [], []

    def fail(error: UserError) -> None:
        failures.append(str(error))
        warn(f"Cannot read {error}")

    for path in paths:
        images, others = find_images(path, fail) if path and Path(path).is_dir() else ([path], [])
        files += images
        if others:
            warn(f"Left out, as not images: {list_some(others)}.")
        if not images:
            fail(UserError(f"{path}: it holds no images"))
    if not as_lines:
        print("path,label,confidence")
    for prediction in classifier.predictions(files, top_k, on_error=fail):
        print(json_line(prediction) if as_lines else csv_rows(prediction))
    if failures:
        raise UserError(f"Could not read {len(failures):,} of the paths, as listed above. Any others were classified.")


def csv_rows(prediction: Prediction) -> str:
    path = spreadsheet.as_path(prediction.path or "")
    return "\n".join(
        spreadsheet.line(path, spreadsheet.as_text(label), f"{chance:.6f}") for label, chance in prediction.top
    )


def json_line(prediction: Prediction) -> str:
    top = [{"label": label, "confidence": chance} for label, chance in prediction.top]
    return json.dumps({"path": prediction.path, **top[0]} | ({"top": top} if len(top) > 1 else {}))
