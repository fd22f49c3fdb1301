"""`metrics.jsonl`, and its mirror as TensorBoard events."""

import json
from typing import Self

from etils import epath

from resflax.runs.folder import write_whole

Row = dict[str, float]
"""One epoch's metrics."""


def read_history(folder: epath.Path) -> list[Row]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


class MetricsWriter:
    """Both forms are rebuilt from the run's history, so resuming leaves no gap and no repeat."""

    def __init__(self, folder: epath.Path) -> None:
        from tensorboardX import SummaryWriter  # Slow to import, and a finished run has no need of it.

        self._folder = folder
        for stale in (folder / "tensorboard").glob("events.out.tfevents.*"):
            stale.unlink()
        self._events = SummaryWriter(str(folder / "tensorboard"))
        self._mirrored = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def write(self, history: list[Row]) -> None:
        write_whole(self._folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history))
        for row in history[self._mirrored :]:
            for key in row.keys() - {"epoch", "step"}:
                self._events.add_scalar(key.replace("_", "/"), row[key], int(row["step"]))
        self._events.flush()
        self._mirrored = len(history)
