"""A compiler pass that lets images stay in HWNC order from one convolution to the next.

`ops/fast/conv.py` turns its input from NHWC to HWNC, and its result back. XLA cancels two transposes that touch, but
not across the normalisation, activation and pooling that lie between. This pass moves each transpose back to NHWC down
past every operation that could as well work in HWNC, until it meets the next convolution's. Models stay in NHWC.
"""

import collections
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

ELEMENTWISE = """abs add and clamp compare convert divide erf exponential log logistic maximum minimum multiply negate
not optimization_barrier or rsqrt select sqrt subtract tanh""".split()
BY_AXIS = {
    **dict.fromkeys(ELEMENTWISE, ()),
    "slice": ("start_indices", "limit_indices", "strides"),
    "pad": ("edge_padding_low", "edge_padding_high", "interior_padding"),
    "reduce_window": ("window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"),
}
"""The operations that keep every axis in its place, each with its attributes that hold an entry for each axis."""
FEWEST_AXES = 4
Operation = Any
"""An MLIR operation. The types of its attributes depend on its name."""


def batch_inside(rank: int) -> list[int]:
    """Return the order of axes that puts the first just before the last: from NHWC to HWNC."""
    return [*range(1, rank - 1), 0, rank - 1] if rank >= FEWEST_AXES else [*range(rank)]


def batch_outside(rank: int) -> list[int]:
    return np.argsort(batch_inside(rank)).tolist()


def sink_transposes(module: Any) -> None:
    """Rewrite a StableHLO `module` in place. Its results change only by the order in which sums are taken."""
    functions = ir.SymbolTable(module.operation)
    inside: dict[ir.Value, ir.Value] = {}  # For an array in NHWC, the same array in HWNC.
    waiting = collections.deque(operations_of(functions["main"]))
    while waiting:
        operation = waiting.popleft()
        name = operation.name.partition(".")[2]
        with module.context, operation.location:
            if name == "transpose" and is_back_from_inside(operation):
                inside[operation.result] = operation.operands[0]
            elif not any(x in inside for x in operation.operands):
                continue
            elif name == "call":
                waiting.extendleft(reversed(inline(operation, functions[operation.attributes["callee"].value])))
            elif reorder_attributes(operation, name):
                reorder_arrays(operation, inside)
            elif name in ("reshape", "transpose") and keeps_batch(operation):
                with ir.InsertionPoint.after(operation):  # XLA fuses this with the transpose that came before.
                    inside[operation.result] = with_batch_inside(operation.result)


def operations_of(function: Any) -> list[Operation]:
    return [view.operation for view in function.body.blocks[0]]


def inline(call: Operation, function: Any) -> list[Operation]:
    """Replace a `call`, such as to `jnp.where`, by copies of the function's operations, and return those."""
    *steps, last = operations_of(function)
    if any(len(step.regions) for step in steps):
        return []
    values, copies = dict(zip(function.arguments, call.operands, strict=True)), []
    for step in steps:
        copies.append(copy := step.clone(ir.InsertionPoint(call)).operation)
        for place, x in enumerate(step.operands):
            copy.operands[place] = values[x]
        values |= zip(step.results, copy.results, strict=True)
    for result, returned in zip(call.results, last.operands, strict=True):
        result.replace_all_uses_with(values[returned])
    call.erase()
    return copies


def is_back_from_inside(transpose: Operation) -> bool:
    rank = len(shape(transpose.result))
    return rank >= FEWEST_AXES and [*transpose.attributes["permutation"]] == batch_outside(rank)


def keeps_batch(operation: Operation) -> bool:
    """Return True if a reshape or transpose gives images, with the first axis still first."""
    given, result = shape(operation.operands[0]), shape(operation.result)
    moves_it = "permutation" in operation.attributes and operation.attributes["permutation"][0] != 0
    return len(result) >= FEWEST_AXES and given[0] == result[0] and not moves_it


def with_batch_inside(x: ir.Value) -> ir.Value:
    return stablehlo.transpose(x, batch_inside(len(shape(x))))


def shape(value: ir.Value) -> list[int]:
    return ir.RankedTensorType(value.type).shape


def reorder_attributes(operation: Operation, name: str) -> bool:
    """Restate an operation's attributes for arrays with the batch inside. Return False if it cannot work on those."""
    attributes = operation.attributes
    if name not in (*BY_AXIS, "reshape", "reduce", "broadcast_in_dim"):
        return False
    given, result = shape(operation.operands[0]), shape(operation.results[0])
    if name == "reshape":
        return keeps_batch(operation) and given[-1] == result[-1]
    if name == "reduce":
        axes, places = [*attributes["dimensions"]], batch_outside(len(given))
        kept = [places[axis] for axis in range(len(given)) if axis not in axes]
        if kept != sorted(kept) or len(kept) >= FEWEST_AXES:
            return False
        attributes["dimensions"] = ir.DenseI64ArrayAttr.get(sorted(places[axis] for axis in axes))
    elif name == "broadcast_in_dim":
        axes, places = [*attributes["broadcast_dimensions"]], batch_outside(len(result))
        moved = [places[axes[axis]] for axis in batch_inside(len(given))]
        attributes["broadcast_dimensions"] = ir.DenseI64ArrayAttr.get(moved)
    for key in BY_AXIS.get(name, ()):
        if key in attributes:
            entries = np.array(attributes[key] if key == "padding" else [*attributes[key]])[batch_inside(len(result))]
            is_table = entries.ndim > 1
            attributes[key] = (
                ir.DenseElementsAttr.get(entries) if is_table else ir.DenseI64ArrayAttr.get(entries.tolist())
            )
    return True


def reorder_arrays(operation: Operation, inside: dict[ir.Value, ir.Value]) -> None:
    """Give an operation its inputs with the batch inside, and transpose its results back for those who use them."""
    for place, x in enumerate(operation.operands):
        if x in inside:
            operation.operands[place] = inside[x]
        elif len(shape(x)) >= FEWEST_AXES:
            with ir.InsertionPoint(operation):
                operation.operands[place] = with_batch_inside(x)
    for y in operation.results:
        if (rank := len(sizes := shape(y))) >= FEWEST_AXES:
            y.set_type(ir.RankedTensorType.get([sizes[axis] for axis in batch_inside(rank)], y.type.element_type))
            with ir.InsertionPoint.after(operation):
                back = stablehlo.transpose(y, batch_outside(rank))
            y.replace_all_uses_except(back, back.owner.operation)
            inside[back] = y
