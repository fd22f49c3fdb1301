"""What a person sees during training, all of it on standard error."""

import sys
from typing import Self

from tqdm import tqdm

from resflax.runs.folder import Row
from resflax.runtime import hosts

BAR = "{percentage:3.0f}% {bar} step {n:,} of {total:,}, {remaining} left"


@hosts.host0_only
def say(text: str) -> None:
    """Print a line above the progress bar."""
    tqdm.write(text, file=sys.stderr)


class Display:
    """A table with a row for each epoch and, on a terminal, a progress bar below it."""

    def __init__(self, total_steps: int) -> None:
        self._total_steps = total_steps
        self._bar = tqdm(disable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @hosts.host0_only
    def start(self, step: int, history: list[Row]) -> None:
        if step:
            say(f"Resuming from step {step:,}.")
        for row in history:
            self.row(row)
        # With no smoothing the time left comes from the whole run so far, and so allows for scoring.
        self._bar = tqdm(total=self._total_steps, initial=step, bar_format=BAR, disable=None, leave=False, smoothing=0)

    def advance(self, steps: int) -> None:
        self._bar.update(steps)

    def row(self, row: Row) -> None:
        formats = {"epoch": "d", "step": ",d", "loss": ".4f", "accuracy": ".2%", "seconds": ",.1f"}
        widths = {key: max(len(key), 7) for key in row}
        if row["epoch"] == 1:
            say("  ".join(key.replace("_", " ").rjust(widths[key]) for key in row))
        say("  ".join(format(row[key], formats[key.split("_")[-1]]).rjust(widths[key]) for key in row))
