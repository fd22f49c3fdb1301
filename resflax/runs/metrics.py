"""`metrics.jsonl`, and its mirror as TensorBoard events."""

import collections
import io
import json
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from resflax.runs.folder import Row
from resflax.runs.location import Location
from resflax.runtime import hosts

EVENTS = "events.out.tfevents."
BUCKET_GROWTH = 1.02
"""A bucket cannot append, so there both files are written whole, once the history has grown by this much."""


class MetricsWriter:
    """Writes a run's metrics in the background. Both forms start from its history, so there is no gap or repeat."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._events_file = folder, folder / f"tensorboard/{EVENTS}{time.time_ns()}"
        self._rows: list[Row] = []
        self._written: int | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: collections.deque[Future[None]] = collections.deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._written is not None or self._writing:
            self._writing.append(self._writer.submit(self._catch_up, is_last=True))
        self._writer.shutdown()
        self._raise_failures()

    @hosts.host0_only
    def add(self, rows: list[Row]) -> None:
        self._raise_failures()
        self._rows += rows
        self._writing.append(self._writer.submit(self._catch_up))

    def _raise_failures(self) -> None:
        while self._writing and self._writing[0].done():
            self._writing.popleft().result()

    def _catch_up(self, is_last: bool = False) -> None:
        count, written, table = len(self._rows), self._written, self._folder / "metrics.jsonl"
        if written is None:
            for name in (self._folder / "tensorboard").names():
                if name.startswith(EVENTS):
                    (self._folder / "tensorboard" / name).remove()
        elif count == written or (self._folder.in_bucket and count < BUCKET_GROWTH * written and not is_last):
            return
        if written is None or self._folder.in_bucket:
            table.write(as_lines(self._rows[:count]))
            self._events_file.write(as_events(self._rows[:count], is_start=True))
        else:
            table.append(as_lines(self._rows[written:count]))
            self._events_file.append(as_events(self._rows[written:count], is_start=False))
        self._written = count


def as_lines(rows: list[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_events(rows: list[Row], is_start: bool) -> bytes:
    # TensorBoard's higher-level writers would import TensorFlow wherever it is installed.
    file = io.BytesIO()
    records = RecordWriter(file)
    if is_start:
        records.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    for row in rows:
        event = Event(wall_time=time.time(), step=int(row["step"]))
        for key, value in row.items():
            if key not in ("epoch", "step") and value is not None:
                event.summary.value.add(tag=re.sub("^(train|validation|test)_", r"\1/", key), simple_value=value)
        records.write(event.SerializeToString())
    return file.getvalue()
