"""The two ways in which a run ends before its last epoch: early stopping, and the user's callbacks."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from resflax.errors import UserError
from resflax.runs.folder import Row
from resflax.runtime import hosts

Callback = Callable[[dict[str, Any]], Any]


class Patience:
    """Early stopping. It reads each row of a growing history once."""

    def __init__(self, epochs: int | None) -> None:
        self._epochs, self._read, self._best, self._gained_at = epochs, 0, -1.0, 0

    def has_run_out(self, history: list[Row]) -> bool:
        """Return True if the last so many epochs have not raised the best validation accuracy."""
        if not self._epochs:
            return False
        for row in history[self._read :]:
            self._read += 1
            if row["validation_accuracy"] > self._best:
                self._best, self._gained_at = row["validation_accuracy"], self._read
        return self._read - self._gained_at >= self._epochs


class Callbacks:
    """Shows each epoch to the user's callbacks once, in order, and remembers where one of them asked to stop.

    They see the epochs that an earlier call trained too. So one that keeps a count, or logs a curve, does the same on
    a resumed run as on an undisturbed one.
    """

    def __init__(self, functions: Iterable[Callback]) -> None:
        self._functions, self._shown = checked_callbacks(functions), 0
        self.stop_epoch: int | None = None

    def show(self, history: list[Row]) -> None:
        """Call the callbacks on the epochs that are new to them, in the first process only."""

        def first_stop() -> int | None:
            for row in history[self._shown :]:
                self._shown += 1
                answers = [function(dict(row)) for function in self._functions]
                if any(map(is_true, answers)):
                    return int(row["epoch"])
            return None

        self.stop_epoch = self.stop_epoch or hosts.broadcast_from_host0(first_stop)


def checked_callbacks(functions: Iterable[Callback]) -> list[Callback]:
    if isinstance(functions, Iterable) and all(map(callable, listed := [*functions])):
        return listed
    raise UserError("`callbacks` must be a list of functions, each of which takes an epoch's metrics.")


def is_true(answer: Any) -> bool:
    """Return True for Python's, NumPy's or JAX's True, and not for whatever a logging call happens to return."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
