"""The run folder: which run it holds, who may use it, and its JSON files."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any, Self

from resflax import __version__
from resflax.data.dataset import Dataset
from resflax.errors import UserError
from resflax.runs import identity, locks
from resflax.runs.location import PARTIAL, Location

FORMAT_VERSION = 1
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
Workdir = str | os.PathLike[str] | None
Record = dict[str, Any]
"""The contents of `config.json`."""
Row = dict[str, float]
"""One epoch's metrics."""


def describe_run(
    settings: dict[str, Any], data: Dataset, parent_sha256: str | None = None, init_sha256: str | None = None
) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "class_names": data.class_names,
        "image_shape": data.image_shape,
        "data_fingerprint": data.fingerprint,
        "data_path": data.path,
        "data_notes": data.notes,
        "code_fingerprints": identity.code_fingerprints(settings),
        "parent_sha256": parent_sha256,
        "init_sha256": init_sha256,
        "versions": {"resflax": __version__} | {name: metadata.version(name) for name in LIBRARIES},
    }


def read_manifest(folder: Location, name: str, kind: str, key: str) -> dict[str, Any] | None:
    """The JSON file, with `key` in it, that marks `folder` as one of ours. None if the folder is free to use."""
    saved = (folder / name).read_json()
    if saved is None and not folder.is_file():
        litter = (locks.LOCK, locks.LEASE, name)
        if all(found in litter or (found.startswith(".") and found.endswith(PARTIAL)) for found in folder.names()):
            return None
    if isinstance(saved, dict) and isinstance(version := saved.get("format_version"), int):
        if version > FORMAT_VERSION:
            raise UserError(f"{folder} is in {kind} format {version}, which needs a newer resflax.")
        if key in saved:
            return saved
    raise UserError(f"{folder} exists and is not a resflax {kind}. Give a {kind}'s folder, or a new one to train in.")


class RunFolder:
    def __init__(self, path: Location) -> None:
        self.path = path

    @classmethod
    def of(cls, workdir: Workdir, record: Record) -> Self:
        return cls(Location.of(workdir or f"runs/{record['settings']['name']}-{identity.short_hash(record)}"))

    def record(self) -> Record | None:
        """None if no run has begun here. A folder that holds something else is refused."""
        return read_manifest(self.path, "config.json", "run", "data_fingerprint")

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return (self.path / "summary.json").read_json()

    def divergence(self) -> str | None:
        """How the run diverged, if it did."""
        return ((self.path / "diverged.json").read_json() or {}).get("message")

    def history(self) -> list[Row]:
        return [json.loads(line) for line in ((self.path / "metrics.jsonl").read() or b"").splitlines()]

    def require_same_run(self, record: Record) -> None:
        saved = self.record()
        if saved and (changes := identity.differences(saved, record)):
            raise UserError(f"{self.path} holds a different run: {'; '.join(changes)}. Use another workdir.")

    @contextlib.contextmanager
    def claim(self, say: Callable[[str], None]) -> Iterator[None]:
        """Keep other jobs out. One may have used the folder until now, so look at it again once inside."""
        unclaimed = self.path
        try:
            with locks.exclusive(unclaimed, say) as self.path:
                yield
        finally:
            self.path = unclaimed

    def begin(self, record: Record) -> None:
        if self.record() is None:
            (self.path / "config.json").write_json(record)
        (self.path / "diverged.json").remove()

    def diverge(self, message: str) -> None:
        (self.path / "diverged.json").write_json({"message": message})

    def finish(self, summary: dict[str, Any]) -> None:
        (self.path / "summary.json").write_json(summary)
