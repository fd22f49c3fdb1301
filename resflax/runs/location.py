"""A file or a folder, on a disk or in a bucket. Every access to a run folder goes through here, to fsspec."""

import contextlib
import dataclasses
import json
import os
import posixpath
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import fsspec
import psutil

from resflax.errors import OutageError, UserError, first_line, is_outage

PARTIAL = ".partial"
"""The ending of a file that a killed process was about to rename."""


@dataclasses.dataclass(frozen=True)
class Location:
    path: str
    fs: Any
    in_bucket: bool
    """A bucket, mounted or not, has no locks and may be unable to rename or append. But an upload appears whole."""
    before_change: Callable[[], None] = lambda: None
    """Raises if this job no longer has the right to write here."""

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        scheme, _, rest = os.fspath(path).partition("://")
        if not rest:
            local = Path(path).expanduser()
            return cls(str(local), fsspec.filesystem("file"), is_bucket_mount(local))
        try:
            fs = fsspec.filesystem(scheme, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            remedy = "Install resflax's `gcs` extra." if scheme == "gs" else "Use a folder or a gs:// path."
            raise UserError(f"Cannot open {path}: {first_line(error).rstrip('.')}. {remedy}") from error
        return cls(os.fspath(path).rstrip("/"), fs, in_bucket=True)

    def __truediv__(self, name: str) -> Self:
        return dataclasses.replace(self, path=posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path

    def read(self) -> bytes | None:
        """Return the file's bytes, or None if it is missing or empty, as it can be after a power cut."""
        with self._explaining("read"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(self.path) or None
        return None

    def read_json(self) -> Any:
        try:
            return json.loads(self.read() or "null")
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{self} is not valid JSON. Restore it, or use another workdir.") from error

    def is_file(self) -> bool:
        """Return True if this is a file. fsspec's own `isfile` would take a passing failure for a missing file."""
        with self._explaining("read"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.info(self.path)["type"] == "file"
        return False

    def names(self) -> list[str]:
        """List what lies directly in this folder, or nothing if there is no such folder."""
        with self._explaining("read"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            # Some tools mark a folder in a bucket with an object of the folder's own name.
            found = {entry.rstrip("/") for entry in self.fs.ls(self.path, detail=False)}
            return sorted(map(posixpath.basename, found - {self.fs._strip_protocol(self.path)}))
        return []

    def read_all(self) -> dict[str, bytes]:
        """Read every file below this folder, by its path from here."""
        files = {}
        # An object's name may hold anything, and these names are used to make local files.
        for name in set(self.names()) - {"", ".", ".."}:
            if (self / name).is_file():
                files[name] = (self / name).read() or b""
            else:
                files |= {f"{name}/{rest}": data for rest, data in (self / name).read_all().items()}
        return files

    def write(self, content: bytes | str) -> None:
        """Replace the file so that a reader finds the old content or the new, and never a part."""
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        folder, name = posixpath.split(self.path)
        self.before_change()
        with self._explaining("write"):
            if "://" not in self.path:
                self.fs.makedirs(folder, exist_ok=True)
            if self.in_bucket:
                self.fs.pipe_file(self.path, data)
                return
            partial = Path(folder, f".{name}.{secrets.token_hex(4)}{PARTIAL}")
            try:
                self.fs.pipe_file(str(partial), data)
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

    def append(self, content: bytes) -> None:
        """Add to the end of a file on a disk. A bucket cannot do this."""
        self.before_change()
        with self._explaining("write"), self.fs.open(self.path, "ab") as file:
            file.write(content)

    def write_json(self, content: Any) -> None:
        self.write(json.dumps(content, indent=2) + "\n")

    def remove(self) -> None:
        """Delete a file, or a folder with all that is in it. fsspec's own `rm` would read the path as a pattern."""
        self.before_change()
        with self._explaining("delete"), contextlib.suppress(FileNotFoundError):
            # Folders go too: a hierarchical bucket keeps empty ones, as a disk does.
            for path, entry in sorted(self.fs.find(self.path, withdirs=True, detail=True).items(), reverse=True):
                with contextlib.suppress(FileNotFoundError):  # A mounted bucket's folder goes with its last file.
                    is_folder = entry["type"] == "directory" and not path.endswith("/")  # Not an object that marks one.
                    self.fs.rmdir(path) if is_folder else self.fs.rm_file(path)

    @contextlib.contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each bucket library has exceptions of its own.
            cause = getattr(error, "strerror", None) or first_line(error).rstrip(".")
            if is_outage(error):
                raise OutageError(f"Cannot {verb} {self}: {cause}. Try again when it is back.") from error
            raise UserError(f"Cannot {verb} {self}: {cause}. Put that right, or use another path.") from error


def is_bucket_mount(path: Path) -> bool:
    """gcsfuse, rclone, s3fs, goofys, blobfuse and Mountpoint are all FUSE file systems."""
    place = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if place.is_relative_to(mount.mountpoint)]
    kind = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1].fstype if mounts else ""
    return kind.partition(".")[0] == "fuse" and not kind.endswith("overlayfs")
