"""The run folder: who may use it, and its JSON files."""

import contextlib
import json
import os
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import filelock
from etils import epath

from resflax import __version__
from resflax.errors import UserError
from resflax.runs import identity

FORMAT_VERSION = 1
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
LOCK = ".lock"


def describe_run(
    settings: dict[str, Any], class_names: tuple[str, ...], image_shape: tuple[int, ...], data_fingerprint: str
) -> dict[str, Any]:
    """The contents of `config.json`."""
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "class_names": class_names,
        "image_shape": image_shape,
        "data_fingerprint": data_fingerprint,
        "code_fingerprints": identity.code_fingerprints(settings),
        "versions": {"resflax": __version__} | {name: metadata.version(name) for name in LIBRARIES},
    }


def write_whole(path: epath.Path, text: str) -> None:
    """Replace a file so that a reader finds the old text or the new, and never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)


class RunFolder:
    """The folder of the run that `record` describes. It refuses a folder that holds anything else."""

    def __init__(self, workdir: str | os.PathLike[str] | None, record: dict[str, Any]) -> None:
        default = f"runs/{record['settings']['name']}-{identity.short_hash(record)}"
        self.path = epath.Path(workdir or default).expanduser()
        if "://" in str(self.path):
            raise UserError(f"{self.path} is not a local folder. Mount the bucket, and give that path as the workdir.")
        self._record = record
        self._require_same_run()

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    def summary(self) -> dict[str, Any]:
        return self._read("summary.json")

    def finish(self, summary: dict[str, Any]) -> None:
        self._write("summary.json", summary)

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder if need be, and keep other jobs out of it. The lock ends when its process does."""
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another job is training in {self.path}. Wait for it, or use another workdir.") from error
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Use another workdir.") from error
        try:
            self._require_same_run()
            if not (self.path / "config.json").exists():
                self._write("config.json", self._record)
            yield
        finally:
            lock.release()

    def _require_same_run(self) -> None:
        if not self.path.exists():
            return
        if self.path.is_dir() and {p.name for p in self.path.iterdir()} <= {LOCK, ".config.json.partial"}:
            return
        saved = self._read("config.json") if (self.path / "config.json").exists() else {}
        if not isinstance(saved, dict) or not {"format_version", "data_fingerprint"} <= saved.keys():
            raise UserError(f"{self.path} exists and is not a resflax run. Use a new or empty folder as the workdir.")
        if saved["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} is in run format {saved['format_version']}, which needs a newer resflax.")
        if changes := identity.differences(saved, self._record):
            raise UserError(f"{self.path} holds a different run: {'; '.join(changes)}. Use another workdir.")

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise UserError(f"{self.path / name} is not valid JSON. Restore it, or use another workdir.") from error

    def _write(self, name: str, content: dict[str, Any]) -> None:
        write_whole(self.path / name, json.dumps(content, indent=2) + "\n")
