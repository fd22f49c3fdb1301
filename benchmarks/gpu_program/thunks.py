"""Counts what a program launches, from XLA's final list of thunks: the operations that its GPU runtime carries out."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu_program.hlo import Instruction, collectives, instructions

THUNK = re.compile(r"^( *)(\d+): k(\w+)", re.MULTILINE)
ANNOTATION = re.compile(r'profile_annotation: "([^"]*)"\s+thunk_id: (\d+)')
LAUNCH_NOTHING = re.compile(r"CommandBuffer|While|Conditional|Sequential|Async|Group|Done$|Wait|(Replica|Partition)Id")
COLLECTIVE = re.compile(r"All[A-Z]|ReduceScatter|Collective")


class Thunk(NamedTuple):
    kind: str
    instruction: Instruction | None
    times: int
    """How often it runs. A loop of unknown length counts as one turn."""
    in_graph: bool

    @property
    def is_kernel(self) -> bool:
        """True for a kernel, a copy or a call to a library. Within a library's call there may be several kernels."""
        return not LAUNCH_NOTHING.search(self.kind) and not COLLECTIVE.match(self.kind)

    @property
    def waits_for_host(self) -> bool:
        """Outside a CUDA graph, a branch or a loop of unknown length copies its condition to the host."""
        is_counted = bool(self.instruction and self.instruction.turns)
        has_condition = self.kind == "Conditional" or (self.kind == "While" and not is_counted)
        return (has_condition and not self.in_graph) or self.kind.startswith(("Host", "Infeed", "Outfeed"))


def each_thunk(sequence: str, metadata: str, program: str) -> Iterator[Thunk]:
    """Walk a thunk sequence, whose indentation shows what lies within each graph and loop."""
    described, names = instructions(program), {int(number): name for name, number in ANNOTATION.findall(metadata)}
    enclosing: list[tuple[int, Thunk]] = []
    for indent, number, kind in THUNK.findall(sequence):
        enclosing = [(depth, outer) for depth, outer in enclosing if depth < len(indent)]
        times, in_graph = 1, False
        if enclosing:
            outer = enclosing[-1][1]
            times = outer.times * ((outer.instruction and outer.instruction.turns) or 1)
            in_graph = outer.in_graph or outer.kind == "CommandBuffer"
        thunk = Thunk(kind, described.get(names.get(int(number), "")), times, in_graph)
        enclosing.append((len(indent), thunk))
        yield thunk


def count(sequence: str, metadata: str, program: str, examples: int) -> dict[str, Any]:
    """Count one run of a program, from its thunks, their metadata and its HLO. The data set has so many `examples`."""
    thunks, sent = list(each_thunk(sequence, metadata, program)), collectives(program)
    kernels = [(thunk.times, thunk.instruction) for thunk in thunks if thunk.is_kernel and thunk.instruction]
    moved: collections.Counter[str] = collections.Counter()
    for times, kernel in kernels:
        moved[kernel.kind] += times * (kernel.read + kernel.written)
    return {
        "kernels": sum(thunk.times for thunk in thunks if thunk.is_kernel),
        "graphs": sum(thunk.times for thunk in thunks if thunk.kind == "CommandBuffer"),
        "loops": sum(thunk.kind == "While" for thunk in thunks),
        "host_waits": sum(thunk.times for thunk in thunks if thunk.waits_for_host)
        + program.count("python_gpu_callback"),
        "bytes": moved.total(),
        "bytes_outside_products": moved["other"],
        "copies_data": any(f"[{examples}," in kernel.shape for _, kernel in kernels),
        "collectives": {kind: len(sizes) for kind, sizes in sent.items()},
        "collective_bytes": sum(map(sum, sent.values())),
    }


def read_dump(folder: Path) -> tuple[str, str, str]:
    """Return what `count` takes, from a folder that XLA has dumped one program into."""
    # The sequence is dumped again, under a longer name, if any of it has been gathered into CUDA graphs.
    patterns = "*thunk_sequence*.txt", "*thunk_metadata.txt", "*after_optimizations.txt"
    sequence, metadata, program = [
        max(folder.glob(pattern), key=lambda file: len(file.name)).read_text() for pattern in patterns
    ]
    return sequence, metadata, program
