"""An ONNX graph in the making, and the values that flow through it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

BATCH = 100_003
INPUT = "images"


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    held: tuple[int, ...] | None = None
    """Its shape in the graph, if that is smaller. JAX broadcasts outright, and ONNX as each operation needs to."""

    @property
    def held_shape(self) -> tuple[int, ...]:
        return self.shape if self.held is None else self.held

    @property
    def is_whole(self) -> bool:
        return self.held_shape == self.shape


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def add(self, operator: str, *inputs: str | Value, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name, names = f"{operator}_{len(self.nodes)}", [x if isinstance(x, str) else x.name for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def source_of(self, name: str) -> onnx.NodeProto | None:
        return next((node for node in reversed(self.nodes) if node.output[0] == name), None)

    def known(self, array: Any, dtype: Any = None) -> Value:
        name, array = f"constant_{len(self.constants)}", np.asarray(array, dtype)
        self.constants[name] = array
        return Value(name, array.shape, array.dtype)

    def integers(self, numbers: Sequence[int]) -> str:
        return self.known(numbers, np.int64).name

    def lengths(self, lengths: Sequence[int]) -> str:
        """Add lengths or offsets to the graph, with multiples of `BATCH` as multiples of the real batch."""
        batches = [length // BATCH if length % BATCH == 0 else 0 for length in lengths]
        fixed = self.integers([length - count * BATCH for length, count in zip(lengths, batches, strict=True)])
        if not any(batches):
            return fixed
        return self.add("Add", fixed, self.add("Mul", self.integers(batches), self.add("Shape", INPUT, end=1)))

    def cast(self, x: str | Value, dtype: Any) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str | Value, shape: Sequence[int]) -> str:
        is_batch = [length > 0 and length % BATCH == 0 for length in shape]
        if sum(is_batch) == 1:  # Some runtimes take only a constant shape.
            return self.add("Reshape", x, self.integers(np.where(is_batch, -1, shape).tolist()))
        return self.add("Reshape", x, self.lengths(shape))

    def transpose(self, x: str | Value, order: Sequence[int] | np.ndarray) -> str:
        name = x if isinstance(x, str) else x.name
        if name in self.constants:
            return self.known(self.constants[name].transpose(order)).name
        return name if sorted(order) == list(order) else self.add("Transpose", name, perm=[*map(int, order)])

    def broadcast(self, x: Value, shape: tuple[int, ...], axes: Sequence[int]) -> Value:
        """Add a broadcast's new axes, and leave the repeating to the op that uses the value."""
        lengths = dict(zip(axes[len(axes) - len(x.held_shape) :], x.held_shape, strict=True))
        held = tuple(lengths.get(axis, 1) for axis in range(len(shape)))
        name = (
            self.known(self.constants[x.name].reshape(held)).name if x.name in self.constants else self.reshape(x, held)
        )
        return Value(name, shape, x.dtype, held)

    def whole(self, x: Value) -> str:
        return x.name if x.is_whole else self.add("Expand", x, self.lengths(x.shape))
