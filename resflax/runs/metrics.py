"""`metrics.jsonl`, and its mirror as TensorBoard events."""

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


class MetricsWriter:
    """Writes a run's metrics. Both forms are rebuilt from its history, so resuming leaves no gap and no repeat.

    Writing happens in the background, and an epoch that ends while the last write is under way joins the next one.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._history: list[Row] = []
        self._written: int | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self._raise_failures()

    @hosts.host0_only
    def write(self, history: list[Row]) -> None:
        self._raise_failures()
        self._history = list(history)
        self._writing.append(self._writer.submit(self._catch_up))

    def _raise_failures(self) -> None:
        while self._writing and self._writing[0].done():
            self._writing.pop(0).result()

    def _catch_up(self) -> None:
        history, events = self._history, self._folder / "tensorboard"
        if self._written == len(history):
            return
        if self._written is None:
            for name in events.names():
                if name.startswith(EVENTS):
                    (events / name).remove()
        (self._folder / "metrics.jsonl").write("".join(json.dumps(row) + "\n" for row in history))
        # A bucket cannot append, so new rows go in a new file. TensorBoard reads the files in order of name.
        if rows := history[self._written :]:
            (events / f"{EVENTS}{time.time_ns()}").write(as_events(rows))
        self._written = len(history)


def as_events(rows: list[Row]) -> bytes:
    # TensorBoard's higher-level writers would import TensorFlow wherever it is installed.
    file = io.BytesIO()
    records = RecordWriter(file)
    records.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    for row in rows:
        event = Event(wall_time=time.time(), step=int(row["step"]))
        for key, value in row.items():
            if key not in ("epoch", "step") and value is not None:
                event.summary.value.add(tag=re.sub("^(train|validation|test)_", r"\1/", key), simple_value=value)
        records.write(event.SerializeToString())
    return file.getvalue()
