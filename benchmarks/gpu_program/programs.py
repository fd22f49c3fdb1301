"""Builds a config's task for a card that is not there, and compiles its programs."""

import dataclasses
import tempfile
import types
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from ml_collections import ConfigDict

from benchmarks.gpu_program import thunks
from benchmarks.gpu_program.cards import Card
from resflax import hardware
from resflax.data.dataset import Dataset, Split
from resflax.data.files.undecoded import Undecoded
from resflax.data.preparation import Preparation
from resflax.data.sources import shape_and_classes
from resflax.errors import UserError
from resflax.runs.finetuning import Pretrained
from resflax.runtime.devices import Devices
from resflax.training.compiled import step_program
from resflax.training.initialize import state_shapes
from resflax.training.task import Task, make_task

EXAMPLES = 50_000
"""The size of the stand-in training set. It is CIFAR-10's, and of the counts only the peak memory depends on it."""
PER_CALL = ("kernels", "graphs", "host_waits", "bytes", "bytes_outside_products")
"""With gradient accumulation, a step takes several calls."""
DEVICELESS = {"xla_gpu_cudnn_deviceless_compilation_mode": "CUDNN_DEVICELESS_COMPILATION_ALWAYS"}
"""With no card to ask, XLA would otherwise leave cuDNN's fused convolutions out."""


class AbsentDevices(Devices):
    """Devices that can be compiled for, and cannot hold an array."""

    def put(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated), tree)


class BlankFiles(Undecoded):
    """A set that streams, and has no files."""

    def __getitem__(self, which: int | slice | np.ndarray) -> np.ndarray:
        return np.zeros((*np.arange(len(self))[which].shape, *self.image_shape), np.uint8)


def hardware_of(card: Card, count: int, config: ConfigDict) -> hardware.Hardware:
    """Return the choices that resflax makes on `count` such cards."""
    device = types.SimpleNamespace(
        device_kind=card.name,
        compute_capability=".".join(map(str, card.capability)),
        memory_stats=lambda: {"bytes_limit": card.memory * 3 // 4},  # What JAX takes of it.
    )
    return hardware.accelerator(device, config.deterministic, count).with_precision(config.precision)


def blank_data(config: ConfigDict, wanted: Any) -> Dataset:
    """Return a data set of the config's shape that takes no memory."""
    shape, classes = shape_and_classes(config.data, wanted)
    blank = np.broadcast_to(np.uint8(0), (EXAMPLES, *shape))
    images = blank if config.data.cache else BlankFiles.of("", [*map(str, range(EXAMPLES))], Preparation(shape))
    split = Split(images, np.arange(EXAMPLES, dtype=np.int32) % classes)
    return Dataset(split, split.take(slice(EXAMPLES // 5)), tuple(map(str, range(classes))))


def count_programs(config: ConfigDict, card: Card, count: int, with_evaluation: bool) -> dict[str, Any]:
    """Count one training step at the last epoch's size of image and, if asked, one batch of each evaluation."""
    pretrained = Pretrained(config.init_from) if config.init_from else None
    config = pretrained.with_architecture(config) if pretrained else config
    if not any(plugin.name.startswith("xla_cuda") for plugin in metadata.entry_points(group="jax_plugins")):
        raise UserError('XLA\'s CUDA compiler is not installed. It needs no GPU: pip install ".[cuda]"')
    topology = topologies.get_topology_desc("card", "cuda", target_config=card.description(), topology=f"1x1x{count}")
    with tempfile.TemporaryDirectory() as dumps:
        gpu = hardware_of(card, count, config)
        options = {
            **gpu.compiler_options,
            **DEVICELESS,
            "xla_dump_to": dumps,
        }
        data, devices = blank_data(config, pretrained and pretrained.wanted), AbsentDevices(topology.devices)
        task = make_task(config, data, device=dataclasses.replace(gpu, compiler_options=options), devices=devices)

        def counted(program: Any) -> dict[str, Any]:
            counts, sizes = (
                thunks.count(*thunks.read_dump(Path(dumps)), len(data.train.labels)),
                program.memory_analysis(),
            )
            for file in Path(dumps).iterdir():
                file.unlink()
            held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
            return counts | {"peak_bytes": held + sizes.temp_size_in_bytes}

        counts = counted(step_program(task, task.phase_at(task.total_steps - 1)).compile()) | {"memory": gpu.memory}
        for key in PER_CALL:
            counts[key] *= config.train.accumulate
        if with_evaluation:
            counts["final_evaluation"] = counted(compile_evaluation(task, task.evaluator))
        if with_evaluation and task.quick_evaluator is not task.evaluator:
            counts["evaluation"] = counted(compile_evaluation(task, task.quick_evaluator))
    return counts


def compile_evaluation(task: Task, evaluator: Any) -> jax.stages.Compiled:
    batch = jax.ShapeDtypeStruct((evaluator.size_for(len(task.data.test.labels)), *task.data.image_shape), np.uint8)
    return evaluator.compile(state_shapes(task).variables, batch)
