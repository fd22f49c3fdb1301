"""Compiles for oneDNN's convolution kernels, and lets nothing else be fused into them.

XLA merges whatever follows a convolution into the oneDNN call, and has been wrong to in two ways. It has dropped an
activation's input that the backward pass needs, and it has taken a vector that is added along the rows for a bias along
the channels. So only the form that the tests have shown right is allowed: a convolution by itself.
"""

import os
import re
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from resflax.runtime.threads import CORES
from resflax.runtime.transposes import sink_transposes

SWITCHES = ("xla_cpu_use_onednn", "xla_cpu_experimental_onednn_custom_call")
OPTIONS = dict.fromkeys(SWITCHES, True) | {"xla_disable_hlo_passes": "onednn-ops-rewriter"}
"""That pass would replace whatever looks like a softmax or a layer normalisation."""
ONE_VALUE_FOR_EACH_IMAGE = re.compile(r" = \(?\w+\[\d+(,1)+\]")
"""oneDNN gets a large convolution with such a result wrong. The filter gradient of a 1x1 gate is one."""


def compile_unfused(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile a program that was lowered with `OPTIONS`. If it has any other form, do without oneDNN."""
    module = lowered.compiler_ir("stablehlo")
    isolate_convolutions(module)
    sink_transposes(module)
    record_threads(module)
    compiled = lowered.compile()
    return compiled if all(map(is_proven, calls_in(compiled))) else lowered.compile(dict.fromkeys(SWITCHES, False))


def calls_in(compiled: jax.stages.Compiled) -> list[str]:
    return [line for line in (compiled.as_text() or "").splitlines() if 'custom_call_target="__onednn' in line]


def is_proven(call: str) -> bool:
    return '"__onednn$convolution"' in call and '"fusions"' not in call and not ONE_VALUE_FOR_EACH_IMAGE.search(call)


def record_threads(module: Any) -> None:
    """Write what decides XLA's number of threads into a StableHLO `module`, and so into its key in the cache.

    oneDNN's scratch memory is sized at compilation. A cached program would abort a process that has more cores.
    """
    threads = [CORES, *map(os.environ.get, ("PJRT_NPROC", "NPROC"))]
    module.operation.attributes["resflax.threads"] = ir.StringAttr.get(str(threads), module.context)


def isolate_convolutions(module: Any) -> None:
    """Put a barrier after every convolution in a StableHLO `module`, whoever wrote it. Barriers take no time."""
    found = []

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "stablehlo.convolution":
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for convolution in found:
        with module.context, convolution.location, ir.InsertionPoint.after(convolution):
            barrier = stablehlo.OptimizationBarrierOp([convolution.result])
        convolution.result.replace_all_uses_except(barrier.results[0], barrier.operation)
