"""Chooses how many of a study's runs a CPU trains at once."""

import math

from resflax.runtime.memory import host_memory
from resflax.training.flops import count_flops
from resflax.training.initialize import count_parameters
from resflax.training.task import Task

LONG_RUN_FLOPS = 5e13
"""A run of this size takes a core minutes, which repays the start of a process of its own."""


def lanes_for(tasks: list[Task]) -> int:
    """Choose how many of these runs to train at once. Cores that share no run never wait for each other's data."""
    if not tasks or tasks[0].devices.count > 1 or (cores := tasks[0].hardware.cores) < 2:
        return 1
    if min(count_flops(task, task.config.train.epochs, 0) for task in tasks) < LONG_RUN_FLOPS:
        return 1
    most = min(cores, len(tasks), host_memory() // max(map(generous_memory, tasks)))

    def busy(lanes: int) -> float:
        """Return the share of the cores' time that is used, since the last round may leave some lanes empty."""
        return cores // lanes * len(tasks) / math.ceil(len(tasks) / lanes) / cores

    return max((lanes for lanes in range(1, most + 1) if busy(lanes) > 0.85), default=1)


def generous_memory(task: Task) -> int:
    """Return more bytes than a process needs for `task`: for the libraries, the data, the weights and a step."""
    data = sum(split.images.nbytes for split in task.data.splits().values())
    activations = task.part_size * sum(math.prod(layer.output) for layer in task.layers)
    return int(2**31 + 3 * min(data, task.hardware.data_bytes) + 48 * count_parameters(task) + 16 * activations)
