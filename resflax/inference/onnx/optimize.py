"""Turns a literal translation into the graph that quantisers and other runtimes expect."""

import dataclasses
import tempfile
from pathlib import Path

import jax
import onnx
import onnxruntime
from jax import lax

from resflax.ops.arrays import Images, PerChannel, spread
from resflax.ops.rules import Ops
from resflax.ops.windows import Padding, Size, slides


def export_ops() -> Ops:
    """Return ops that compute what the textbook's do, in the forms for which ONNX has nodes."""
    ops = Ops()
    return Ops(
        patch_conv=ops.conv,
        avg_pool=dataclasses.replace(ops.avg_pool, forward=avg_pool),
        normalize=dataclasses.replace(ops.normalize, forward=normalize),
    )


def avg_pool(x: Images, *, window: Size = 2, stride: Size | None = None, padding: Padding = "valid") -> Images:
    rows, cols = slides(x, window, stride or window, padding)
    sizes, strides = (1, rows.window, cols.window, 1), (1, rows.stride, cols.stride, 1)
    sums = lax.reduce_window(x, 0.0, lax.add, sizes, strides, ((0, 0), rows.padding, cols.padding, (0, 0)))
    return sums / (rows.window * cols.window)


def normalize(
    x: jax.Array, scale: PerChannel, bias: PerChannel, mean: PerChannel, variance: PerChannel, *, epsilon: float
) -> jax.Array:
    gain = scale * lax.rsqrt(variance + epsilon)
    return x * spread(gain, x) + spread(bias - mean * gain, x)


def optimized(model: onnx.ModelProto) -> onnx.ModelProto:
    """Apply onnxruntime's basic level, which suits any hardware and writes only standard nodes.

    It cancels the transposes between layers, folds normalisation into convolutions, and makes a dense layer one `Gemm`.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        result = onnx.load(options.optimized_model_filepath)
    biases = {name for node in result.graph.node if node.op_type == "Gemm" for name in node.input[2:]}
    for bias in result.graph.initializer:
        if bias.name in biases and len(bias.dims) == 2 and bias.dims[0] == 1:
            del bias.dims[0]  # Quantising by channel needs a vector, and not a row.
    del result.graph.value_info[:]
    del result.opset_import[:]  # It lists every domain that it knows, and other runtimes refuse those.
    result.opset_import.extend(model.opset_import)
    return result
