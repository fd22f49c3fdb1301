"""`metrics.jsonl`, and its mirror as TensorBoard events."""

import json
import time
from typing import Self

from etils import epath
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from resflax.runs.folder import write_whole

Row = dict[str, float]
"""One epoch's metrics."""


def read_history(folder: epath.Path) -> list[Row]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


class MetricsWriter:
    """Both forms are rebuilt from the run's history, so resuming leaves no gap and no repeat."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._mirrored = folder, 0
        events = folder / "tensorboard"
        events.mkdir(exist_ok=True)
        for stale in events.glob("events.out.tfevents.*"):
            stale.unlink()
        # TensorBoard's higher-level writers would import TensorFlow wherever it is installed.
        self._events = RecordWriter((events / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def write(self, history: list[Row]) -> None:
        write_whole(self._folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history))
        for row in history[self._mirrored :]:
            event = Event(wall_time=time.time(), step=int(row["step"]))
            for key in row.keys() - {"epoch", "step"}:
                event.summary.value.add(tag=key.replace("_", "/"), simple_value=row[key])
            self._events.write(event.SerializeToString())
        self._events.flush()
        self._mirrored = len(history)
