"""`images.csv`: which split each file of a folder went to."""

import csv
import io
from collections.abc import Sequence

from resflax.data.dataset import Dataset
from resflax.data.files.stored import Files
from resflax.data.files.undecoded import is_unread
from resflax.errors import UserError
from resflax.runs import spreadsheet
from resflax.runs.location import Location

FILE = "images.csv"
COLUMNS = ("path", "label", "split", "digest", "group")


def save_image_list(folder: Location, data: Dataset, seen_before: Sequence[int]) -> None:
    """Data that did not come from files has no rows. Images that only an earlier run saw have only a digest."""
    if is_unread(data.train.images):
        return  # Its own folders say which split each file is in, and its content has not been read.
    rows = [
        (
            spreadsheet.as_path(path),
            spreadsheet.as_text(data.class_names[label]),
            name,
            f"#{digest:016x}",
            f"#{group:016x}",
        )
        for name, (images, labels) in data.splits().items()
        if isinstance(images, Files)
        for path, label, digest, group in zip(images.paths, labels, images.digests, images.groups, strict=True)
    ]
    if rows := rows + [("", "", "earlier", f"#{digest:016x}", "") for digest in seen_before]:
        (folder / FILE).write("".join(f"{spreadsheet.line(*row)}\n" for row in [COLUMNS, *rows]))


def seen_by(folder: Location) -> list[int]:
    """Return the digests of the images that the run's weights were trained or chosen on."""
    rows = csv.DictReader(io.StringIO(((folder / FILE).read() or b"").decode(errors="replace")))
    try:
        return sorted({int(row["digest"][1:], 16) for row in rows if row["split"] != "test"})
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise UserError(f"{folder / FILE} is not as the run wrote it. Restore it, or delete it.") from error
