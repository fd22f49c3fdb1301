"""Reads a compiled program in XLA's own notation, HLO: what each instruction is, and the bytes that it moves."""

import collections
import math
import re
from typing import NamedTuple

INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:, (.*))?$", re.MULTILINE)
COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
COLLECTIVES = "all-reduce|all-gather|all-to-all|collective-permute|collective-broadcast|reduce-scatter"
PASSING = ("bitcast", "convert", "transpose", "reshape", "pad")
"""Where only a part of one of these is used, only that part of its input is read."""


class Line(NamedTuple):
    name: str
    shape: str
    opcode: str
    arguments: str
    attributes: str

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%([\w.#-]+)", self.arguments)

    @property
    def callee(self) -> str:
        """The computation that a fusion holds."""
        found = re.search(r"calls=%([\w.-]+)", self.attributes)
        return found[1] if found else ""


def lines_of(text: str) -> list[Line]:
    return [Line(*parts) for parts in INSTRUCTION.findall(text)]


class Instruction(NamedTuple):
    kind: str
    """`convolution`, `product` or `other`."""
    read: int
    written: int
    turns: int | None
    """For a loop whose length the compiler knows."""
    shape: str


def sizes_in(shape: str) -> list[int]:
    """Return the bytes of each array in a shape such as `(f32[3,4], pred[])`."""
    arrays = re.findall(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]", shape)
    return [int(bits or 8) * math.prod(map(int, re.findall(r"\d+", sides))) // 8 for bits, sides in arrays]


def instructions(program: str) -> dict[str, Instruction]:
    """Describe every instruction of an optimised program, by its name."""
    bodies, lines = dict(COMPUTATION.findall(program)), lines_of(program)
    shapes = {line.name: line.shape for line in lines}

    def text_of(line: Line) -> str:
        """Return the line's operation, and all that is fused into it."""
        return f" {line.opcode}( {line.attributes}" + "".join(map(text_of, lines_of(bodies.get(line.callee, ""))))

    def describe(line: Line) -> Instruction:
        text, shares = text_of(line), shares_read(line.callee, bodies)
        sizes = [bytes_of(operand, shapes) for operand in line.operands]
        is_convolution, is_product = (re.search(p, text) for p in (r" convolution\(|cudnn\$conv", r" dot\(|cublas"))
        turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', line.attributes)
        return Instruction(
            kind="convolution" if is_convolution else "product" if is_product else "other",
            read=round(sum(size * shares.get(place, 1) for place, size in enumerate(sizes))),
            written=sum(sizes_in(line.shape)),
            turns=int(turns[1]) if turns else None,
            shape=line.shape,
        )

    return {line.name: describe(line) for line in lines}


def bytes_of(operand: str, shapes: dict[str, str]) -> int:
    """Return the size of an operand, which may be one element of a tuple, as in `fusion.3#1`."""
    name, *elements = operand.split("#")
    sizes = sizes_in(shapes[name])
    if not elements:
        return sum(sizes)
    # A pair of sums may lie in a tuple of its own, as the first element. Whatever follows it is one place further on.
    is_after_pair = shapes[name].startswith("((") and len(elements) == 1
    return sizes[int(elements[-1]) + is_after_pair]


def shares_read(computation: str, bodies: dict[str, str]) -> dict[int, float]:
    """Return the share of each input that a fused kernel reads, by its place. Slices and gathers read only a part."""
    lines = lines_of(bodies.get(computation, ""))
    shapes, found = {line.name: line.shape for line in lines}, {}
    needed: dict[str, float] = collections.defaultdict(float)
    for line in reversed(lines):
        share = min(needed.get(line.name, 1), 1)
        if line.opcode == "parameter":
            found[int(line.arguments)] = share
        inner = shares_read(line.callee, bodies) if line.callee else {}
        for place, operand in enumerate(line.operands):
            if line.opcode in ("slice", "dynamic-slice", "gather") and place == 0:
                part = share * sum(sizes_in(line.shape)) / bytes_of(operand, shapes)
            else:
                part = share if line.opcode in PASSING else inner.get(place, 1)
            needed[operand.partition("#")[0]] += part
    return found


def collectives(program: str) -> dict[str, list[int]]:
    """Return the bytes that each collective operation delivers to one device, by its kind."""
    sent = collections.defaultdict(list)
    for result, kind in re.findall(rf" = (.*?) ({COLLECTIVES})(?:-start)?\(", program):
        sent[kind].append(sum(sizes_in(result)))
    return dict(sent)
