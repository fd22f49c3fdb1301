"""Orbax checkpoints, written in the background and verified when they are read.

Orbax works in a scratch folder, and its files are then copied: their checksums first, and its mark of completion last.
So a save needs no rename in the run folder, and neither a half-written nor a damaged checkpoint is ever trusted.
"""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import orbax.checkpoint as ocp

from resflax.errors import UserError, first_line
from resflax.runs.location import Location
from resflax.runtime import hosts

CHECKSUMS, COMPLETE, MARK = "checksums.json", "commit_success.txt", b"complete\n"
Items = dict[str, dict[str, Any]]
"""`progress`, which is JSON, and `state` and perhaps `best`, which are NumPy arrays by name and open on any device."""


class DamagedError(Exception):
    """A checkpoint is incomplete, or is no longer what was written."""


class Checkpoints:
    """The two newest checkpoints of a run."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder / "checkpoints"
        self._newest: int | None = None
        self._writer = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self.wait()

    def wait(self) -> None:
        """Wait for the last save, and raise its error if it failed."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    @hosts.host0_only
    def save(self, number: int, items: Items) -> None:
        """Start to save, and return without waiting for the disk."""
        self.wait()
        if number != self._newest:
            self._saving = self._writer.submit(self._write, number, items)

    def restore(self, say: Callable[[str], None]) -> Items | None:
        """Read the newest checkpoint that is whole, if there is one."""
        numbers = sorted((int(name) for name in self._folder.names() if name.isdecimal()), reverse=True)
        for number in numbers:
            try:
                items, self._newest = read(self._folder / str(number)), number
                return items
            except DamagedError as damage:
                instead = "the start" if number == numbers[-1] else "the one before"
                say(f"The checkpoint {self._folder / str(number)} is {damage}. Going back to {instead}.")
        return None

    def _write(self, number: int, items: Items) -> None:
        target = self._folder / str(number)
        target.remove()  # What a killed save left there.
        try:
            write(target, items)
        except UserError:
            with contextlib.suppress(UserError):
                target.remove()  # On a full disk, give the space back.
            raise
        kept, self._newest = {str(number), str(self._newest)}, number
        for name in self._folder.names():
            if name.isdecimal() and name not in kept:
                (self._folder / name / COMPLETE).remove()
                (self._folder / name).remove()


def checkpointer(items: list[str]) -> ocp.Checkpointer:
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
    for name in items:
        if name == "progress":
            handler: Any = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
            kinds: Any = ocp.args.JsonSave, ocp.args.JsonRestore
        else:
            handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
            kinds = ocp.args.StandardSave, ocp.args.StandardRestore
        for kind in kinds:
            handlers.add(name, kind, handler)
    options = ocp.CompositeOptions(multiprocessing_options=alone)
    composite = ocp.CompositeCheckpointHandler(handler_registry=handlers, composite_options=options)
    return ocp.Checkpointer(composite, multiprocessing_options=alone)


def write(target: Location, items: Items) -> None:
    how = {name: (ocp.args.JsonSave if name == "progress" else ocp.args.StandardSave)(items[name]) for name in items}
    try:
        with tempfile.TemporaryDirectory(prefix="resflax-") as scratch, checkpointer(list(items)) as orbax:
            root = Path(scratch, "checkpoint")
            orbax.save(root, args=ocp.args.Composite(**how))
            files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
    except (OSError, ValueError) as error:
        raise no_scratch_space(error) from error
    # Orbax fills its marks with the path of the scratch folder, which means nothing afterwards.
    files = {name: MARK if name.endswith(COMPLETE) else data for name, data in files.items() if name != COMPLETE}
    (target / CHECKSUMS).write_json({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})
    for name, data in [*files.items(), (COMPLETE, MARK)]:
        (target / name).write(data)


def read(source: Location) -> Items:
    if not (source / COMPLETE).is_file():
        raise DamagedError("incomplete")
    files = source.read_all()
    verified = verify(files)
    names = [name for name in ("progress", "state", "best") if any(file.startswith(f"{name}/") for file in files)]
    how = {name: ocp.args.JsonRestore() if name == "progress" else ocp.args.StandardRestore() for name in names}
    with tempfile.TemporaryDirectory(prefix="resflax-") as scratch, checkpointer(names) as orbax:
        try:
            for name, data in files.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(data)
        except OSError as error:
            raise no_scratch_space(error) from error
        try:
            items = dict(orbax.restore(scratch, args=ocp.args.Composite(**how)))
            return {
                name: items[name] for name in ("progress", "state", *["best"] * bool(items["progress"]["best_epoch"]))
            }
        except Exception as error:  # Orbax has no exception of its own for a bad file.
            if verified:
                raise
            raise DamagedError("damaged") from error


def verify(files: dict[str, bytes]) -> bool:
    """Raise if a file differs from its checksum, and return whether the checkpoint has checksums at all."""
    try:
        expected = dict(json.loads(files.get(CHECKSUMS, "{}")))
    except (ValueError, TypeError) as error:
        raise DamagedError(f"damaged in {CHECKSUMS}") from error
    for name, checksum in expected.items():
        if hashlib.sha256(files.get(name, b"")).hexdigest() != checksum:
            raise DamagedError(f"damaged in {name}")
    return bool(expected)


def no_scratch_space(error: Exception) -> UserError:
    remedy = "Free some space there, or set TMPDIR to another folder."
    return UserError(f"Cannot stage a checkpoint in {tempfile.gettempdir()}: {first_line(error)}. {remedy}")
