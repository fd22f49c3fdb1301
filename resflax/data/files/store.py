"""The cache of a folder's decoded images: one file of pixels, and an index of the file that each row came from.

Rows are only ever added, and the index names none before it is on disk. So a kill loses no more than recent work, and a
run that is reading the file is not disturbed by one that brings it up to date.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import mmap
import os
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from tqdm import tqdm

from resflax.data.dataset import Shape
from resflax.data.files.images import UnreadableError, read_and_identify
from resflax.data.files.stored import Stored
from resflax.data.resizing import require_file_channels
from resflax.errors import UserError
from resflax.runtime.cache import cache_dir
from resflax.runtime.threads import CORES, ahead

VERSION = 1
"""Raise this when decoding changes."""
SAVE_SECONDS = 30


def decode_all(root: Path, paths: list[str], shape: Shape, part: str = "") -> Stored:
    """Return the images at `paths` from `root`, decoding only the files that are new or have changed.

    Each `part` of a folder has a cache of its own.
    """
    require_file_channels(shape)
    key = hashlib.sha256(os.fsencode(f"{VERSION} {shape} {part} {root.resolve()}")).hexdigest()[:16]
    folder = cache_dir() / "folders" / key
    stamps = {path: stamp(f"{root}/{path}") for path in paths}
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The pictures may be private.
        with filelock.FileLock(folder / "lock"):
            store = Store.open(folder, math.prod(shape))
            store.keep_only(stamps)
            if failures := store.add(root, {p: s for p, s in stamps.items() if p not in store.entries}, shape):
                lines = "".join(f"\n  {failure}" for failure in failures)
                raise UserError(f"Cannot read {len(failures):,} of the images. Repair or remove them:{lines}")
            with store.pixels.open("rb") as file:
                memory = mmap.mmap(file.fileno(), store.rows * store.row_bytes, access=mmap.ACCESS_READ)
    except OSError as error:
        raise UserError(f"Cannot fill the data cache: {error}. Free some space, or set RESFLAX_CACHE.") from error
    rows, digests, _ = zip(*(store.entries[path] for path in paths), strict=True)
    return Stored(memory, shape, np.array(rows), np.array(digests, np.uint64), np.array(paths, object))


def stamp(path: str) -> str:
    """Return a value that changes when the file does, even if `cp -p` has kept its size and modification time."""
    with contextlib.suppress(OSError):  # Decoding will name the file.
        status = os.stat(path)  # noqa: PTH116
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return ""


def new_name() -> str:
    return f"{secrets.token_hex(4)}.pixels"


@dataclasses.dataclass
class Store:
    folder: Path
    row_bytes: int
    name: str = dataclasses.field(default_factory=new_name)
    rows: int = 0
    entries: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """Each file's row, digest and stamp."""

    @property
    def pixels(self) -> Path:
        return self.folder / self.name

    @classmethod
    def open(cls, folder: Path, row_bytes: int) -> "Store":
        """Open the cache, or start an empty one if it is missing or damaged."""
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            store = cls(folder, row_bytes, **json.loads((folder / "index.json").read_text()))
            if store.pixels.stat().st_size >= store.rows * row_bytes:
                return store
        return cls(folder, row_bytes)

    def keep_only(self, stamps: dict[str, str]) -> None:
        """Forget removed and changed files and, once they fill most of the rows, move the rest to a new file."""
        self.entries = {path: entry for path, entry in self.entries.items() if entry[2] == stamps.get(path)}
        if self.rows > 2 * len(self.entries):
            old, self.name, self.rows = self.pixels, new_name(), len(self.entries)
            with old.open("rb") as source, self.pixels.open("wb") as target:
                for row, entry in enumerate(self.entries.values()):
                    source.seek(entry[0] * self.row_bytes)
                    target.write(source.read(self.row_bytes))
                    entry[0] = row
                self.save(target)
        for file in {*self.folder.glob("*.pixels")} - {self.pixels}:
            file.unlink()

    def add(self, root: Path, stamps: dict[str, str], shape: Shape) -> list[UnreadableError]:
        """Decode these files, and return the failures."""
        if not stamps:
            return []
        needed, free = len(stamps) * self.row_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise UserError(
                f"Decoded, these images take {needed / 2**30:,.1f} GiB, and {cache_dir()} has {free / 2**30:,.1f} free."
                " Lower data.image_size, or set RESFLAX_CACHE to a larger disk."
            )

        def decode(path: str) -> tuple[np.ndarray, int] | UnreadableError:
            try:
                return read_and_identify(str(root / path), shape)
            except UnreadableError as error:
                return UnreadableError(*error.args)  # Without its traceback, which holds the image.

        failures, saved_at = [], time.monotonic()
        with self.pixels.open("ab") as file, contextlib.closing(ahead(decode, stamps, 16 * CORES)) as results:
            file.truncate(self.rows * self.row_bytes)  # What a killed job added.
            shown = tqdm(results, "Decoding", len(stamps), unit=" images", disable=None, leave=False, delay=1)
            for path, result in zip(stamps, shown, strict=True):
                if isinstance(result, UnreadableError):
                    failures.append(result)
                    continue
                file.write(result[0].data)
                self.entries[path], self.rows = [self.rows, result[1], stamps[path]], self.rows + 1
                if time.monotonic() > saved_at + SAVE_SECONDS:
                    self.save(file)
                    saved_at = time.monotonic()
            self.save(file)
        return failures

    def save(self, pixels: Any) -> None:
        pixels.flush()
        os.fsync(pixels.fileno())
        partial = self.folder / "index.partial"
        partial.write_text(json.dumps({"name": self.name, "rows": self.rows, "entries": self.entries}))
        partial.replace(self.folder / "index.json")
