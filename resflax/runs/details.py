"""`details.npz`: what a report shows of a trained network, so that it can be rebuilt with no data and no model."""

import io
import zipfile
import zlib

import numpy as np

from resflax.errors import UserError
from resflax.runs.location import Location

Details = dict[str, np.ndarray]
"""docs/runs.md lists the arrays."""


def save_details(folder: Location, details: Details) -> None:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **details)
    (folder / "details.npz").write(file.getvalue())


def load_details(folder: Location) -> Details:
    """Empty if the run has none."""
    data = (folder / "details.npz").read()
    try:
        return dict(np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False)) if data else {}
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{folder / 'details.npz'} is damaged. Delete it, and run `resflax report` again.") from error
