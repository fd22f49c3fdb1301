"""How each of JAX's primitives is said in ONNX. A rule takes the graph, the inputs and the primitive's own options."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from resflax.errors import UserError
from resflax.inference.onnx.values import BATCH, Graph, Value

Rule = Callable[..., Any]
CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat", "remat2", "checkpoint")
"""These only wrap another jaxpr."""


def node(operator: str) -> Rule:
    return lambda graph, *inputs, **_: graph.add(operator, *inputs)


def require(condition: object, what: str) -> None:
    if not condition:
        raise UserError(f"The model uses {what}, which resflax cannot write as ONNX. Export .safetensors instead.")


def one(graph: Graph, like: Value) -> Value:
    return graph.known(1, like.dtype)


def subtract(graph: Graph, x: Value, y: Value, **_: Any) -> str:
    """Write a subtracted constant as an added one, which `optimized` can fold into the convolution before it."""
    is_constant = y.name in graph.constants and y.dtype.kind == "f"
    return graph.add("Add", x, graph.known(-graph.constants[y.name])) if is_constant else graph.add("Sub", x, y)


def divide(graph: Graph, x: Value, y: Value, **_: Any) -> str:
    """JAX's mean is a sum over a count, and ONNX's pooling makes that sum as a mean times the count. The two cancel."""
    product, divisor = graph.source_of(x.name), graph.constants.get(y.name)
    if product and product.op_type == "Mul" and divisor is not None and divisor.size == 1 and x.dtype.kind == "f":
        factor = graph.constants.get(product.input[1])
        if factor is not None and factor.shape == () and factor == divisor != 0 and x.is_whole:
            return product.input[0]
    return graph.add("Div", x, y)


def is_zero(graph: Graph, name: str) -> bool:
    return name in graph.constants and not graph.constants[name].any()


def maximum(graph: Graph, x: Value, y: Value, **_: Any) -> str:
    is_relu = is_zero(graph, y.name) and x.is_whole and x.shape and x.dtype.kind == "f"
    return graph.add("Relu", x) if is_relu else graph.add("Max", x, y)


def select(graph: Graph, which: Value, *cases: Value) -> str:
    require(which.dtype == bool, "a choice among more than two arrays")
    test = graph.source_of(which.name)
    tests_itself = test and test.op_type == "LessOrEqual" and test.input[0] == cases[0].name and cases[0].is_whole
    if test and tests_itself and is_zero(graph, test.input[1]) and is_zero(graph, cases[1].name):
        return graph.add("Relu", cases[0])  # `where(x <= 0, 0, x)`
    return graph.add("Where", which, cases[1], cases[0])


BROADCASTING: dict[str, Rule] = {
    **{name: node(name.capitalize()) for name in "abs add and ceil cos erf exp floor log min mul neg".split()},
    **{name: node(name.capitalize()) for name in "not or sign sin sqrt tan tanh xor".split()},
    **{name: node("Identity") for name in ("copy", "name", "stop_gradient", "sharding_constraint")},
    **{"eq": node("Equal"), "lt": node("Less"), "le": node("LessOrEqual"), "gt": node("Greater")},
    **{"ge": node("GreaterOrEqual"), "logistic": node("Sigmoid"), "pow": node("Pow"), "add_any": node("Add")},
    "sub": subtract,
    "div": divide,
    "max": maximum,
    "select_n": select,
    "ne": lambda g, x, y: g.add("Not", g.add("Equal", x, y)),
    "square": lambda g, x: g.add("Mul", x, x),
    "integer_pow": lambda g, x, *, y: g.add("Pow", x, g.known(y, x.dtype)),
    "rsqrt": lambda g, x, **_: g.add("Reciprocal", g.add("Sqrt", x)),
    "erfc": lambda g, x, **_: g.add("Sub", one(g, x), g.add("Erf", x)),
    "log1p": lambda g, x, **_: g.add("Log", g.add("Add", x, one(g, x))),
    "expm1": lambda g, x, **_: g.add("Sub", g.add("Exp", x), one(g, x)),
    "clamp": lambda g, low, x, high: g.add("Min", g.add("Max", x, low), high),
    "is_finite": lambda g, x: g.add("Less", g.add("Abs", x), g.known(np.inf, x.dtype)),
    "convert_element_type": lambda g, x, *, new_dtype, **_: g.cast(x, new_dtype),
}
"""Elementwise primitives, whose inputs need not have been broadcast."""


def reduce(operator: str, graph: Graph, x: Value, *, axes: Sequence[int], **_: Any) -> str:
    return graph.add(operator, x, graph.integers(axes), keepdims=0, noop_with_empty_axes=1)


def total(graph: Graph, x: Value, *, axes: Sequence[int], **_: Any) -> str:
    if len(x.shape) != 4 or [*axes] != [1, 2] or x.dtype.kind != "f":
        return reduce("ReduceSum", graph, x, axes=axes)
    means = graph.add("Flatten", graph.add("GlobalAveragePool", graph.transpose(x, (0, 3, 1, 2))))
    return graph.add("Mul", means, graph.known(x.shape[1] * x.shape[2], x.dtype))


def reshape(graph: Graph, x: Value, *, out: Any, **_: Any) -> str:
    return graph.reshape(x, out.shape)


def take_slice(graph: Graph, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any = None, **_: Any) -> str:
    every = enumerate(zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True))
    if not (cut := [(axis, *how) for axis, how in every if how != (0, x.shape[axis], 1)]):
        return x.name
    axes, starts, limits, steps = zip(*cut, strict=True)
    return graph.add("Slice", x, graph.lengths(starts), graph.lengths(limits), *map(graph.integers, (axes, steps)))


def dynamic_slice(graph: Graph, x: Value, *starts: Value, out: Any, **_: Any) -> str:
    require(all(start.name in graph.constants for start in starts), "a slice whose place depends on the image")
    first = np.clip([graph.constants[start.name] for start in starts], 0, np.subtract(x.shape, out.shape))
    return take_slice(graph, x, start_indices=first, limit_indices=first + out.shape)


def split(graph: Graph, x: Value, *, axis: int, sizes: Sequence[int], **_: Any) -> list[str]:
    bounds, axes = itertools.pairwise(itertools.accumulate(sizes, initial=0)), graph.integers([axis])
    return [graph.add("Slice", x, graph.lengths([start]), graph.lengths([end]), axes) for start, end in bounds]


def unstack(graph: Graph, x: Value, *, axis: int, **_: Any) -> list[str]:
    return [graph.add("Gather", x, graph.known(index, np.int64), axis=axis) for index in range(x.shape[axis])]


def stack(graph: Graph, *xs: Value, axis: int, **_: Any) -> str:
    return graph.add("Concat", *(graph.add("Unsqueeze", x, graph.integers([axis])) for x in xs), axis=axis)


def reverse(graph: Graph, x: Value, *, dimensions: Sequence[int], **_: Any) -> str:
    """Gather backwards, since OpenCV has no slice with a negative step."""
    name = x.name
    for axis in dimensions:
        require(x.shape[axis] % BATCH, "a reversal of the batch")
        name = graph.add("Gather", name, graph.integers(range(x.shape[axis])[::-1]), axis=axis)
    return name


def pad(graph: Graph, x: Value, fill: Value, *, padding_config: Any, **_: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    require(not any(between), "padding between elements")
    return graph.add("Pad", x, graph.lengths([*before, *after]), fill)


def gather(graph: Graph, x: Value, indices: Value, *, out: Any, dimension_numbers: Any, **options: Any) -> str:
    """Convert the indexing of whole slices along neighbouring axes, such as `x[:, rows, cols]`, and no other."""
    axes, count = dimension_numbers.start_index_map, len(indices.shape) - 1
    first, sizes = axes[0], [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    others = [axis for axis in range(len(out.shape)) if not first <= axis < first + count]
    is_plain = [*axes] == [*range(first, first + len(axes))] == [*dimension_numbers.collapsed_slice_dims]
    require(is_plain and [*options["slice_sizes"]] == sizes and [*dimension_numbers.offset_dims] == others, "indexing")
    lengths = x.shape[first : first + len(axes)]
    steps = graph.integers([math.prod(lengths[i + 1 :]) for i in range(len(axes))])
    places = graph.add(
        "ReduceSum", graph.add("Mul", graph.cast(indices, np.int64), steps), graph.integers([-1]), keepdims=0
    )
    flat = graph.reshape(x, (*x.shape[:first], math.prod(lengths), *x.shape[first + len(axes) :]))
    return graph.add("Gather", flat, places, axis=first)


def dot(graph: Graph, x: Value, y: Value, *, out: Any, dimension_numbers: Any, **_: Any) -> str:
    """Write any product as a stack of matrix products, by putting its axes in order and merging them."""
    (x_summed, y_summed), (x_shared, y_shared) = dimension_numbers

    def matrices(value: Value, shared: Any, summed: Any, summed_first: bool) -> str:
        free = [axis for axis in range(len(value.shape)) if axis not in (*shared, *summed)]
        groups = [*([axis] for axis in shared), *((summed, free) if summed_first else (free, summed))]
        ordered = graph.transpose(value, [axis for group in groups for axis in group])
        is_merged = all(len(group) == 1 for group in groups)
        return ordered if is_merged else graph.reshape(ordered, [math.prod(value.shape[a] for a in g) for g in groups])

    product = graph.add("MatMul", matrices(x, x_shared, x_summed, False), matrices(y, y_shared, y_summed, True))
    return product if len(x.shape) == len(y.shape) == len(out.shape) == 2 else graph.reshape(product, out.shape)


def conv(graph: Graph, x: Value, w: Value, *, dimension_numbers: Any, padding: Any, **options: Any) -> str:
    """ONNX wants the channels first. `optimized` cancels the transposes between one convolution and the next."""
    require(set(options["lhs_dilation"]) == {1} == {options["batch_group_count"]}, "a transposed convolution")
    x_order, w_order, out_order = dimension_numbers
    pads = [int(side[end]) for end in (0, 1) for side in padding]
    images = graph.transpose(x, x_order)
    if min(pads) < 0:
        axes = graph.integers(range(2, len(x.shape)))
        images, pads = graph.add("Pad", images, graph.integers(pads), "", axes), [0] * len(pads)
    how = dict(
        strides=options["window_strides"], dilations=options["rhs_dilation"], group=options["feature_group_count"]
    )
    return graph.transpose(
        graph.add("Conv", images, graph.transpose(w, w_order), pads=pads, **how), np.argsort(out_order)
    )


def pool(operator: str, graph: Graph, x: Value, *, window_dimensions: Any, padding: Any, **options: Any) -> str:
    strides, rank = options["window_strides"], len(x.shape)
    is_plain = {*options["base_dilation"], *options["window_dilation"]} == {1}
    ends = {(window_dimensions[axis], strides[axis], *padding[axis]) for axis in (0, -1)}
    require(is_plain and rank > 2 and ends == {(1, 1, 0, 0)}, "pooling that is dilated, or is across channels")
    how = dict(kernel_shape=window_dimensions[1:-1], strides=strides[1:-1])
    how["pads"] = [int(side[end]) for end in (0, 1) for side in padding[1:-1]]
    order = [0, rank - 1, *range(1, rank - 1)]
    if operator == "MaxPool":
        return graph.transpose(graph.add(operator, graph.transpose(x, order), **how), np.argsort(order))
    means = graph.add(operator, graph.transpose(x, order), count_include_pad=1, **how)
    return graph.add(
        "Mul", graph.transpose(means, np.argsort(order)), graph.known(math.prod(window_dimensions), x.dtype)
    )


RULES: dict[str, Rule] = {
    **{f"reduce_{name}": functools.partial(reduce, f"Reduce{name.title()}") for name in ("max", "min", "prod")},
    "reduce_sum": total,
    **dict.fromkeys(("reshape", "squeeze", "expand_dims"), reshape),
    "transpose": lambda g, x, *, permutation, **_: g.transpose(x, permutation),
    "concatenate": lambda g, *xs, dimension, **_: g.add("Concat", *xs, axis=dimension),
    "tile": lambda g, x, *, reps, **_: g.add("Tile", x, g.lengths(reps)),
    "optimization_barrier": lambda g, *xs, **_: [x.name for x in xs],
    "slice": take_slice,
    "dynamic_slice": dynamic_slice,
    "split": split,
    "stack": stack,
    "unstack": unstack,
    "rev": reverse,
    "pad": pad,
    "gather": gather,
    "dot_general": dot,
    "conv_general_dilated": conv,
    "reduce_window_max": functools.partial(pool, "MaxPool"),
    "reduce_window_sum": functools.partial(pool, "AveragePool"),
}
"""The other primitives. Each also gets `out`, the shape and type of its first result."""
