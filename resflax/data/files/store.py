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
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from resflax.data.files.images import Decoded, UnreadableError, read_and_identify
from resflax.data.files.stored import Stored
from resflax.data.near_copies import SIDE
from resflax.data.preparation import Preparation
from resflax.errors import UserError
from resflax.runtime.cache import cache_dir
from resflax.runtime.streams import ProgressBar
from resflax.runtime.threads import CORES, ahead

VERSION = 2
"""Raise this when decoding changes."""
SAVE_SECONDS = 30


def decode_all(root: Path, paths: list[str], rule: Preparation, part: str = "") -> Stored:
    """Return the images at `paths` from `root`, decoding only the files that are new or have changed.

    Each `part` of a folder has a cache of its own.
    """
    key = hashlib.sha256(os.fsencode(f"{VERSION} {rule.saved()} {part} {root.resolve()}")).hexdigest()[:16]
    folder = cache_dir() / "folders" / key
    stamps = {path: stamp(f"{root}/{path}") for path in paths}
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The pictures may be private.
        with filelock.FileLock(folder / "lock"):
            store = Store.open(folder, math.prod(rule.shape) + SIDE**2)
            store.keep_only(stamps)
            if failures := store.add(root, {p: s for p, s in stamps.items() if p not in store.entries}, rule):
                lines = "".join(f"\n  {failure}" for failure in failures)
                remedy = f"Repair or remove them, or give data.exclude their paths within {root}"
                raise UserError(f"Cannot read {len(failures):,} of the images. {remedy}:{lines}")
            with store.pixels.open("rb") as file:
                memory = mmap.mmap(file.fileno(), store.rows * store.row_bytes, access=mmap.ACCESS_READ)
    except OSError as error:
        raise UserError(f"Cannot fill the data cache: {error}. Free some space, or set RESFLAX_CACHE.") from error
    entries = [store.entries[path] for path in paths]
    rows, digests, traits, _, _ = zip(*entries, strict=True)
    keys = np.array(digests, np.uint64)
    return Stored(rule.shape, np.array(rows), keys, np.array(paths, object), np.array(traits), keys, memory)


def stamp(path: str) -> str:
    """Return a value that changes when the file does, even if `cp -p` has kept its size and modification time."""
    with contextlib.suppress(OSError):  # Decoding will name the file.
        status = os.stat(path)  # noqa: PTH116
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return ""


def new_name() -> str:
    return f"{secrets.token_hex(4)}.pixels"


class Entry(NamedTuple):
    row: int
    digest: int
    traits: int
    stamp: str
    checksum: int


@dataclasses.dataclass
class Store:
    folder: Path
    row_bytes: int
    name: str = dataclasses.field(default_factory=new_name)
    rows: int = 0
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)

    @property
    def pixels(self) -> Path:
        return self.folder / self.name

    @classmethod
    def open(cls, folder: Path, row_bytes: int) -> "Store":
        """Open the cache, less any rows that are damaged. If it is missing or cut short, start an empty one."""
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, IndexError):
            store = cls(folder, row_bytes, **json.loads((folder / "index.json").read_text()))
            if store.pixels.stat().st_size >= store.rows * row_bytes:
                with store.pixels.open("rb") as file:
                    checksums = [zlib.crc32(file.read(row_bytes)) for _ in range(store.rows)]
                entries = {path: Entry(*entry) for path, entry in store.entries.items()}
                store.entries = {
                    path: entry for path, entry in entries.items() if checksums[entry.row] == entry.checksum
                }
                return store
        return cls(folder, row_bytes)

    def keep_only(self, stamps: dict[str, str]) -> None:
        """Forget removed and changed files and, once they fill most of the rows, move the rest to a new file."""
        self.entries = {path: entry for path, entry in self.entries.items() if entry.stamp == stamps.get(path)}
        if self.rows > 2 * len(self.entries):
            old, self.name, self.rows = self.pixels, new_name(), len(self.entries)
            with old.open("rb") as source, self.pixels.open("wb") as target:
                for row, (path, entry) in enumerate(self.entries.items()):
                    source.seek(entry.row * self.row_bytes)
                    target.write(source.read(self.row_bytes))
                    self.entries[path] = entry._replace(row=row)
                self.save(target)
        for file in {*self.folder.glob("*.pixels")} - {self.pixels}:
            file.unlink()

    def add(self, root: Path, stamps: dict[str, str], rule: Preparation) -> list[UnreadableError]:
        """Decode these files, and return the failures."""
        if not stamps:
            return []
        needed, free = len(stamps) * self.row_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise UserError(
                f"Decoded, these images take {needed / 2**30:,.1f} GiB, and {cache_dir()} has {free / 2**30:,.1f} free."
                " Lower data.image_size, or set RESFLAX_CACHE to a larger disk."
            )

        def decode(path: str) -> Decoded | UnreadableError:
            try:
                return read_and_identify(str(root / path), rule)
            except UnreadableError as error:
                return UnreadableError(*error.args)  # Without its traceback, which holds the image.

        failures, saved_at = [], time.monotonic()
        with self.pixels.open("ab") as file, contextlib.closing(ahead(decode, stamps, 16 * CORES)) as results:
            file.truncate(self.rows * self.row_bytes)  # What a killed job added.
            shown = ProgressBar(results, "Decoding", len(stamps), unit=" images", disable=None, leave=False, delay=1)
            for path, result in zip(stamps, shown, strict=True):
                if isinstance(result, UnreadableError):
                    failures.append(result)
                    continue
                file.write(row := result.pixels.tobytes() + result.thumbnail.tobytes())
                self.entries[path] = Entry(self.rows, result.digest, result.traits, stamps[path], zlib.crc32(row))
                self.rows += 1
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
