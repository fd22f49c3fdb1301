"""What changes from one epoch of a run to the next and takes a compiled step of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict


class Phase(NamedTuple):
    scale: float = 1.0
    """The size of the training images, under progressive resizing."""
    hardest: float = 1.0
    """The share of each batch that is trained on."""
    ended: tuple[str, ...] = ()
    """The parameter groups that have stopped training."""


def phase_of(config: ConfigDict, epoch: int) -> Phase:
    """Return the phase of `epoch`, counting from 0."""
    train = config.train
    left = max(train.epochs - 1 - epoch, 0)

    def current(shares: Sequence[float]) -> float:
        return shares[-1 - left * len(shares) // train.epochs]  # Counted from the end, so every run ends on the last.

    ended = tuple(pattern for pattern, epochs in epochs_by_group(config).items() if epoch >= epochs)
    return Phase(current(train.scales), current(train.hardest), ended)


def epochs_by_group(config: ConfigDict) -> dict[str, int]:
    """Return how many epochs each parameter group trains for, if that is fewer than the run has."""
    epochs, groups = config.train.epochs, config.optimizer.groups
    lengths = {pattern: max(round(group.get("until", 1) * epochs), 1) for pattern, group in groups.items()}
    return {pattern: length for pattern, length in lengths.items() if length < epochs}
