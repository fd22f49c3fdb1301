"""What one training step sends between four devices, read from the compiled program.

python -m benchmarks.communication resnet20 resnet30
"""

import collections
import math
import re
import sys

import jax

import resflax
from benchmarks.cases import RESNET20
from resflax.training.compiled import program_text
from resflax.training.initialize import count_parameters

KINDS = "all-reduce|all-gather|all-to-all|collective-permute|collective-broadcast|reduce-scatter"


def collectives(program: str) -> dict[str, int]:
    """The bytes that each kind of collective operation delivers to one device."""
    sent: dict[str, int] = collections.defaultdict(int)
    for result, kind in re.findall(rf" = (.*?) ({KINDS})(?:-start)?\(", program):
        for bits, sides in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", result):
            sent[kind] += int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
    return dict(sent)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    for name in sys.argv[1:]:
        task = resflax.build_task(resflax.get_config(name), [RESNET20.data(8)] * 2)
        print(f"{name}: {count_parameters(task):,} parameters; bytes a step: {collectives(program_text(task))}")
