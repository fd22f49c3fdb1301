"""`images.csv`: which split each file of a folder went to."""

import csv
import io

import numpy as np

from resflax import spreadsheet
from resflax.data.dataset import Dataset
from resflax.data.stored import Stored
from resflax.runs.location import Location

FILE = "images.csv"
COLUMNS = ("path", "label", "split", "digest")


def save_image_list(folder: Location, data: Dataset) -> None:
    """Data that did not come from files has none."""
    rows = [
        (spreadsheet.as_path(path), spreadsheet.as_text(data.class_names[label]), name, f"#{digest:016x}")
        for name, (images, labels) in data.splits().items()
        if isinstance(images, Stored)
        for path, label, digest in zip(images.paths, labels, images.digests, strict=True)
    ]
    if rows:
        (folder / FILE).write("".join(f"{spreadsheet.line(*row)}\n" for row in [COLUMNS, *rows]))


def trained_on(folder: Location) -> np.ndarray:
    """The digests of the run's training images."""
    rows = csv.DictReader(io.StringIO(((folder / FILE).read() or b"").decode(errors="replace")))
    return np.array([int(row["digest"][1:], 16) for row in rows if row.get("split") == "train"], np.uint64)
