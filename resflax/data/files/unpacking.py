"""Unpacks an archive, or Parquet files with images inside, into a folder of the cache."""

import contextlib
import functools
import hashlib
import json
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

import filelock

from resflax.data.files.layout import split_in
from resflax.data.files.store import stamp
from resflax.data.files.tables import says
from resflax.errors import UserError, first_line
from resflax.runtime.cache import cache_dir
from resflax.runtime.log import say

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
GROWTH, ALWAYS_ALLOWED, MAX_FILES = 100, 2**30, 5_000_000
"""An archive may unpack to this many times its size, or to this many bytes if that is more, and to this many files."""
Member = tuple[str, int, Callable[[], IO[bytes] | None]]
"""A file's name, its size, and a function that opens it."""


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES)


def unpacked(sources: Sequence[Path], fill: Callable[[Path], None]) -> Path:
    """Return the folder that `fill` makes of `sources`. It appears whole or not at all, and replaces an older one."""
    place, version = (
        hashlib.sha256(os.fsencode(str(key))).hexdigest()[:16]
        for key in ([path.resolve() for path in sources], [stamp(str(path)) for path in sources])
    )
    home = cache_dir() / "unpacked" / place
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # The pictures may be private.
        with filelock.FileLock(home / "lock"):
            if not (home / version).is_dir():
                for old in filter(Path.is_dir, home.iterdir()):
                    shutil.rmtree(old)
                say(f"Unpacking {sources[0]} into {home / version}")
                (partial := home / "partial").mkdir()
                try:
                    fill(partial)
                    partial.rename(home / version)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise UserError(f"Cannot unpack {sources[0]} into {cache_dir()}: {first_line(error)}.") from error
    return home / version


def unpack_archive(archive: Path) -> Path:
    return unpacked([archive], functools.partial(extract, archive))


def extract(archive: Path, folder: Path) -> None:
    """Write each member as a plain file, so that none can be a link that leads out of `folder`."""
    limit = min(max(GROWTH * archive.stat().st_size, ALWAYS_ALLOWED), shutil.disk_usage(folder).free)
    try:
        with contextlib.ExitStack() as held:
            members, total = [], 0
            for name, size, open_member in members_of(archive, held):
                members.append((inner_path(archive, name), open_member))
                if (total := total + size) > limit or len(members) > MAX_FILES:
                    raise UserError(
                        f"{archive} unpacks to over {limit / 2**30:,.1f} GiB or {MAX_FILES:,} files, which is the most"
                        " that its size and the free disk allow. If you trust it, unpack it yourself."
                    )
            for path, open_member in members:
                if source := open_member():
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    with source, (folder / path).open("wb") as target:
                        shutil.copyfileobj(source, target)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        RuntimeError,
        KeyError,
    ) as error:
        raise UserError(f"Cannot unpack {archive}: {first_line(error)}. It may be damaged or locked.") from error


def members_of(archive: Path, held: contextlib.ExitStack) -> Iterator[Member]:
    if archive.suffix.lower() == ".zip":
        zipped = held.enter_context(zipfile.ZipFile(archive))
        yield from (
            (i.filename, i.file_size, functools.partial(zipped.open, i)) for i in zipped.infolist() if not i.is_dir()
        )
        return
    tar, largest = held.enter_context(tarfile.open(archive)), 0  # noqa: SIM115
    for member in tar:
        largest = max(largest, member.size)
        if member.isfile() or member.islnk():  # A hard link is how tar stores a second copy of an earlier member.
            yield member.name, largest if member.islnk() else member.size, functools.partial(tar.extractfile, member)
        elif member.issym():
            raise UserError(f"{archive} has the link {member.name}. Unpack it yourself, or pack it with `tar -h`.")


def inner_path(archive: Path, name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(name).drive or ".." in path.parts:
        raise UserError(f"{archive} has a member that would land outside its folder: {name}. Nothing was unpacked.")
    return path


def image_column(path: Path) -> str | None:
    """Return the column of a Parquet file that holds images: as bytes, or as Hugging Face's `bytes` and `path`."""
    import pyarrow.parquet

    with contextlib.suppress(pyarrow.ArrowException, OSError):  # Reading it as a table will say what is wrong.
        for field in pyarrow.parquet.read_schema(path):
            if "binary" in str(field.type) and "list" not in str(field.type):
                return field.name
    return None


def unpack_parquet(files: Sequence[Path]) -> Path:
    return unpacked(files, functools.partial(write_images, files))


def write_images(files: Sequence[Path], folder: Path) -> None:
    """Write each row's image as a file, and the other columns as a table beside them."""
    import pyarrow.parquet

    for number, path in enumerate(files):
        column, split, rows = (
            image_column(path),
            split_in(path.name) or split_in(path.parent.name),
            list[dict[str, Any]](),
        )
        (folder / (shard := f"{split or 'part'}-{number}")).mkdir()
        try:
            with pyarrow.parquet.ParquetFile(path) as table:
                described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
                features = described.get("info", {}).get("features", {})
                names = {
                    key: kind["names"] for key, kind in features.items() if isinstance(kind, dict) and "names" in kind
                }
                for row in (row for batch in table.iter_batches(64) for row in batch.to_pylist()):
                    image, name = row.pop(column), f"{shard}/{len(rows)}.jpg"  # A file is read by its content.
                    (folder / name).write_bytes((image["bytes"] if isinstance(image, dict) else image) or b"")
                    named = {key: dict(enumerate(names[key])).get(row[key], "") for key in names.keys() & row.keys()}
                    kept = {key: cell for key, cell in row.items() if not says(key, "file")}
                    rows.append({"file": name} | kept | named)
        except (pyarrow.ArrowException, ValueError) as error:
            raise UserError(f"Cannot read {path}: {first_line(error)}") from error
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / f"{shard}.parquet")
