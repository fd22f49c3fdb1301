"""The run folder: which run it holds, who may use it, and its JSON files."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

from resflax.data.preparation import Preparation
from resflax.errors import UserError
from resflax.runs import identity, locks
from resflax.runs.identity import Record
from resflax.runs.location import PARTIAL, Location
from resflax.runs.migration import migrated

FORMAT_VERSION = 1
Workdir = str | os.PathLike[str] | None
Row = dict[str, Any]
"""One epoch's metrics. One that is not finite is None."""


def read_manifest(folder: Location, name: str, kind: str, key: str) -> dict[str, Any] | None:
    """Return the JSON file, with `key` in it, that marks `folder` as ours, or None if the folder is free to use."""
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
    if kind == "run" and (folder / "study.json").is_file():
        raise UserError(
            f"{folder} holds a study. Give one of the runs in {folder / 'runs'}, or a new folder to train in."
        )
    raise UserError(f"{folder} exists and is not a resflax {kind}. Give a {kind}'s folder, or a new one.")


class RunFolder:
    def __init__(self, path: Location) -> None:
        self.path = path

    def record(self) -> Record | None:
        """Return `config.json`, or None if no run has begun here. A folder that holds something else is refused."""
        return read_manifest(self.path, "config.json", "run", "data_fingerprint")

    def summary(self) -> dict[str, Any] | None:
        """Return `summary.json`, or None until the run has finished."""
        return (self.path / "summary.json").read_json()

    def divergence(self) -> str | None:
        """Return how the run diverged, if it did."""
        return ((self.path / "diverged.json").read_json() or {}).get("message")

    def history(self) -> list[Row]:
        """Return the rows of `metrics.jsonl`. While a run trains, a last line with no ending is still being written."""
        summary, file = self.summary(), self.path / "metrics.jsonl"
        content = file.read() or b""
        with contextlib.suppress(ValueError, KeyError, TypeError, IndexError):
            rows = [json.loads(line) for line in (content if summary else content.rpartition(b"\n")[0]).splitlines()]
            if not summary or rows[-1]["step"] == summary["steps"]:
                return rows
        remedy = "Restore it, or delete summary.json and run again" if summary else "Resume the run"
        raise UserError(f"{file} is damaged or cut short. {remedy}, which writes it anew from the checkpoint.")

    def differences(self, wanted: Record) -> list[str]:
        """Name each way in which the run here, if there is one, is not the run of `wanted`."""
        saved = self.record()
        if saved is None:
            return []
        is_old_child = saved.get("parent_sha256") and "parent_fingerprint" not in saved
        parent = RunFolder(Location.of(saved["settings"]["continue_from"])) if is_old_child else None
        # Only a local parent is opened, because a stranger's record must not choose an address to contact.
        fingerprint = parent.fingerprint() if parent and not parent.path.in_bucket else None
        return identity.differences(migrated(saved, wanted, fingerprint), wanted)

    def fingerprint(self) -> str | None:
        """Identify the run as one to continue. Return None until it has finished."""
        summary = self.summary()
        return identity.history_fingerprint(summary["weights_sha256"], self.history()) if summary else None

    def require_same_run(self, record: Record) -> None:
        if changes := self.differences(record):
            is_code = any(change.startswith("the code of") for change in changes)
            hint = (
                " Code includes each object that it refers to, such as a list that a callback fills." if is_code else ""
            )
            if "the data has changed" in changes and Preparation.of(self.record() or record).version == 1:
                hint += " It is from a release that read and split images in another way, which `resflax resume` keeps."
            raise UserError(f"{self.path} holds a different run: {'; '.join(changes)}.{hint} Use another workdir.")

    @contextlib.contextmanager
    def claim(self, say: Callable[[str], None]) -> Iterator[None]:
        """Keep other jobs out. One may have used the folder until now, so look at it again once inside."""
        unclaimed = self.path
        try:
            with locks.exclusive(unclaimed, say) as self.path:
                yield
        finally:
            self.path = unclaimed

    def begin(self, record: Record, step: int, commits: dict[str, str]) -> None:
        """Record that the run trains from `step` on with these versions, and clear any earlier ending."""
        saved = self.record()
        earlier = saved.get("trained_by", [{"from_step": 0, "versions": saved["versions"]}]) if saved else []
        trained_by = [entry for entry in earlier if entry["from_step"] < step]
        now = {"from_step": step, "versions": record["versions"], "commits": commits}
        if not trained_by or trained_by[-1] | {"from_step": step} != now:
            trained_by.append(now)
        # The newest record has the paths from which the run last found its data and code.
        updated = record | {"versions": trained_by[0]["versions"], "trained_by": trained_by}
        if updated != saved:
            (self.path / "config.json").write_json(updated)
        for name in ("summary.json", "weights.safetensors", "details.npz", "diverged.json"):
            (self.path / name).remove()

    def diverge(self, message: str) -> None:
        (self.path / "diverged.json").write_json({"message": message})

    def finish(self, summary: dict[str, Any]) -> None:
        (self.path / "summary.json").write_json(summary)


def find_folder(parent: Location, stem: str, record: Record, names: Collection[str]) -> str:
    """Name the folder in `parent` for the run of `record`: `stem`, and a hash of its identity.

    A release may hash the same run differently, so one that is among the existing `names` is used in preference.
    """
    hashed = f"{stem}-{identity.short_hash(record)}"
    for name in [] if hashed in names else names:
        with contextlib.suppress(UserError):  # It is not a run, or cannot be read.
            folder = RunFolder(parent / name)
            if name.rpartition("-")[0] == stem and not folder.differences(record) and folder.record():
                return name
    return hashed
