"""Builds an ONNX model from a traced JAX function, one primitive at a time.

Models call `len` on their batch, which a symbolic size does not allow. So the function is traced, though never run, on
a batch of `BATCH` images. That is a prime, so a length that it divides stands for a multiple of the real batch.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from resflax.errors import UserError
from resflax.inference.onnx.rules import BROADCASTING, CALLS, RULES
from resflax.inference.onnx.values import BATCH, INPUT, Graph, Value

OPSET, IR_VERSION = 18, 8
OUTPUTS = ("logits", "probabilities")


def to_onnx(
    logits_of: Callable[[Any], Any], shape: Sequence[int], metadata: Mapping[str, str], version: str
) -> onnx.ModelProto:
    """Convert a function from a batch of images in bytes to float32 logits, and add their probabilities."""
    traced = jax.make_jaxpr(logits_of)(jax.ShapeDtypeStruct((BATCH, *shape), np.uint8))
    graph = Graph()
    (logits,) = convert(graph, traced, [Value(INPUT, (BATCH, *shape), np.dtype(np.uint8))])
    last = graph.source_of(graph.whole(logits))
    if last is None:
        raise UserError("The model's logits do not depend on the image, so there is nothing to export.")
    last.output[0] = "logits"
    graph.nodes.append(helper.make_node("Softmax", ["logits"], ["probabilities"], "to_probabilities", axis=1))
    described = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", logits.shape[1]]) for name in OUTPUTS
    ]
    images = helper.make_tensor_value_info(INPUT, onnx.TensorProto.UINT8, ["batch", *shape])
    nodes, used = needed(graph.nodes, set(OUTPUTS))
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items() if name in used]
    model = helper.make_model(
        helper.make_graph(nodes, "resflax", [images], described, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="resflax",
        producer_version=version,
    )
    helper.set_model_props(model, dict(metadata))
    return model


def needed(nodes: list[onnx.NodeProto], outputs: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return the nodes that lead to `outputs`, and every name that they read."""
    kept, used = [], set(outputs)
    for node in reversed(nodes):
        if used.intersection(node.output):
            kept.append(node)
            used.update(node.input)
    return kept[::-1], used


def convert(graph: Graph, traced: Any, inputs: Sequence[Value]) -> list[Value]:
    """Add a jaxpr's equations to `graph`, and return its results."""
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = map(graph.known, getattr(traced, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], itertools.chain(constants, inputs), strict=True))

    def read(variable: Any) -> Value:
        is_literal = isinstance(variable, Literal)
        return graph.known(np.asarray(variable.val, variable.aval.dtype)) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        values |= zip(equation.outvars, apply(graph, equation, [*map(read, equation.invars)]), strict=True)
    return [*map(read, jaxpr.outvars)]


def apply(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    primitive, options, outputs = equation.primitive, equation.params, [out.aval for out in equation.outvars]
    name = primitive.name
    if name in CALLS:
        return convert(graph, options.get("jaxpr") or options["call_jaxpr"], inputs)
    # What depends only on the weights is worked out now.
    if all(x.name in graph.constants and x.is_whole for x in inputs) and not any(
        length and length % BATCH == 0 for out in outputs for length in out.shape
    ):
        result = primitive.bind(*(graph.constants[x.name] for x in inputs), **options)
        return [*map(graph.known, result if primitive.multiple_results else [result])]
    if name == "broadcast_in_dim":
        return [graph.broadcast(inputs[0], outputs[0].shape, options["broadcast_dimensions"])]
    if name in BROADCASTING:
        held = np.broadcast_shapes(*(x.held_shape for x in inputs))
        return [Value(BROADCASTING[name](graph, *inputs, **options), outputs[0].shape, outputs[0].dtype, held)]
    if name not in RULES:
        raise UserError(
            f"The model uses JAX's `{name}`, which resflax cannot write as ONNX. Export .safetensors instead."
        )
    made = RULES[name](graph, *(x._replace(name=graph.whole(x), held=None) for x in inputs), out=outputs[0], **options)
    names = [made] if isinstance(made, str) else made
    return [Value(name, out.shape, out.dtype) for name, out in zip(names, outputs, strict=True)]
