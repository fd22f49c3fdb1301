"""What the main configs may cost on an H100 with the locked JAX. `--check` holds them to it."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Budget(NamedTuple):
    config: str
    devices: int
    kernels: int
    collectives: int = 0
    settings: tuple[str, ...] = ()


BUDGETS = [
    Budget("resnet20", 1, kernels=199),
    Budget("resnet30", 1, kernels=387),
    Budget("cifar10_fast", 1, kernels=213, settings=("augment.mixup=0.2",)),
    # Nineteen normalisations each need the others' sums going forward and going back, and then come the gradients.
    Budget("resnet20", 8, kernels=432, collectives=39),
    Budget("resnet20", 8, kernels=314, collectives=3, settings=("train.sync_statistics=False",)),
    Budget("resnet50", 8, kernels=1318, collectives=103),
]


def faults(counts: dict[str, Any], budget: Budget | None = None) -> Iterator[str]:
    """Name what is wrong with a step. Any step is held to the first four, and one with a budget to that too."""
    if counts["host_waits"]:
        yield f"it waits for the host {counts['host_waits']:g} times a step"
    if counts["loops"]:
        yield f"{counts['loops']} loops split its CUDA graph"
    if counts["copies_data"] or "all-gather" in counts["collectives"]:
        yield "it copies the data set, or gathers images from other devices"
    if counts["peak_bytes"] > counts["memory"]:
        yield f"it needs {counts['peak_bytes'] / 2**30:.1f} GiB, of {counts['memory'] / 2**30:.1f}"
    if budget and counts["kernels"] > budget.kernels:
        yield f"it has {counts['kernels']} kernels, over its budget of {budget.kernels}"
    if budget and (collectives := sum(counts["collectives"].values())) > budget.collectives:
        yield f"it has {collectives} collectives, over its budget of {budget.collectives}"
