"""Every choice that depends on the device or the JAX version. No other module asks what it runs on."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from resflax.errors import UserError, first_line
from resflax.ops.activations import gelu, gelu_backward, silu, silu_backward
from resflax.ops.conv import conv, conv_backward
from resflax.ops.dense import add_bias_backward
from resflax.ops.fast import activations as fast_activations
from resflax.ops.fast import conv as fast_conv
from resflax.ops.fast import dense as fast_dense
from resflax.ops.fast import grouped, winograd
from resflax.ops.fast import norm as fast_norm
from resflax.ops.fast import pool as fast_pool
from resflax.ops.pool import max_pool, max_pool_backward
from resflax.ops.rules import Op, Ops, textbook_rules
from resflax.runtime import onednn
from resflax.runtime.cache import cache_dir, replace_damaged_programs
from resflax.runtime.heap import HEAP
from resflax.runtime.memory import host_memory
from resflax.runtime.threads import CORES

GPU_NEEDS = "It needs the `cuda` extra and driver 580 or later, or else the `cuda12` extra and driver 525 or later."
TILED_MAX_POOL = Op(max_pool, fast_pool.max_pool_backward, manual=True)


@dataclasses.dataclass(frozen=True)
class Hardware:
    name: str
    dtype: DTypeLike
    """What activations are computed in."""
    fastest: Mapping[str, Any]
    """The fields of `Ops` that `gradients=auto` replaces. Autodiff takes the other ops."""
    exact_ops: Ops
    """The ops for evaluation in float32, which needs no gradients."""
    steps_between_waits: int
    """The most steps that the host queues before it waits for the device and looks at the loss."""
    packs_state: bool
    """Whether each kernel costs enough for `training/packing.py` to pay."""
    eval_batch_size: int
    eval_pixels: int
    """Large images are evaluated in smaller batches, of at most this many pixels."""
    compiler_options: Mapping[str, Any]
    one_off_options: Mapping[str, Any]
    """Compiler options for a program that runs once, and so should be quick to compile."""
    memory: int | None
    """The bytes that one device can use, where that is known."""
    data_bytes: float
    """A data set larger than this streams."""
    muon_by_gram: bool = False
    """Whether Muon should save arithmetic at the price of more kernels."""
    cores: int = 1
    """The cores that compute, if runs can be given shares of them."""

    @property
    def uses_onednn(self) -> bool:
        return onednn.OPTIONS.keys() <= self.compiler_options.keys()

    def with_precision(self, precision: str) -> "Hardware":
        return self if precision == "auto" else dataclasses.replace(self, dtype=jnp.dtype(precision))

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        return jax.jit(function, compiler_options=dict(self.compiler_options), **options)

    def compile(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        """Compile what came from `jit`."""
        return onednn.compile_unfused(lowered) if self.uses_onednn else lowered.compile()

    def jit_one_off(self, function: Callable[..., Any], **options: Any) -> Any:
        return jax.jit(function, compiler_options=dict(self.one_off_options), **options)


def detect(precision: str = "auto", deterministic: bool = False, allow_onednn: bool = True) -> Hardware:
    """Make the choices for this process's first device."""
    device = jax.local_devices()[0]
    hardware = cpu(allow_onednn) if device.platform == "cpu" else accelerator(device, deterministic, jax.device_count())
    return hardware.with_precision(precision)


def is_debugging() -> bool:
    """Return True under those of JAX's flags that a program compiled ahead of time would ignore."""
    return any(jax.config.values[f"jax_{flag}"] for flag in ("disable_jit", "debug_nans", "debug_infs"))


def eval_shape(function: Callable[..., Any], *args: Any) -> Any:
    """Like `jax.eval_shape`, but under `jax_disable_jit` it runs on zeros, so that the user's code sees real values."""
    if not jax.config.values["jax_disable_jit"]:
        return jax.eval_shape(function, *args)
    with jax.debug_nans(False), jax.debug_infs(False):
        return function(*jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), args))


def one_pass_norm(recast: bool, sums: fast_norm.Sums = fast_norm.two_sums) -> dict[str, Any]:
    forward, moments = (
        functools.partial(fast_norm.batch_norm, sums=sums),
        functools.partial(fast_norm.moments, sums=sums),
    )
    backward = functools.partial(fast_norm.batch_norm_backward, recast=recast, sums=sums)
    return {"batch_norm": Op(forward, backward, manual=True), "moments": moments}


def grouped_by(plain: Op) -> Op:
    """Return a CPU's grouped convolution, which is made of `plain` ones."""
    backward = functools.partial(grouped.grouped_conv_backward, plain_backward=plain.backward)
    return Op(functools.partial(grouped.grouped_conv, plain=plain), backward, manual=True)


def cpu_rules(in_bfloat16: bool) -> dict[str, Any]:
    """In bfloat16, oneDNN's direct convolutions are quickest. In float32 it pays to save multiplications."""
    tuned_conv = Op(winograd.conv, winograd.conv_backward, manual=True)
    if in_bfloat16:
        backward = functools.partial(fast_conv.conv_backward, onednn=True)
        tuned_conv = Op(fast_conv.conv_batch_inside, backward, manual=True)
    return {
        **textbook_rules(),
        **one_pass_norm(recast=True, sums=fast_norm.separate_sums if in_bfloat16 else fast_norm.two_sums),
        "conv": tuned_conv,
        "grouped_conv": grouped_by(tuned_conv),
        "patch_conv": tuned_conv if in_bfloat16 else Ops().patch_conv,
        "max_pool": dataclasses.replace(TILED_MAX_POOL, forward=fast_pool.max_pool),
        "relu": Op(fast_activations.widened_relu, fast_activations.relu_backward, manual=True),
        "gelu": Op(gelu, fast_activations.recomputing(gelu_backward), manual=True),
        "silu": Op(silu, fast_activations.recomputing(silu_backward), manual=True),
    }


def cpu(allow_onednn: bool = True) -> Hardware:
    # Without both oneDNN and the processor's own instructions, bfloat16 is slower than float32.
    dtype = jnp.bfloat16 if has_instructions("avx512_bf16") else jnp.float32
    use_onednn = allow_onednn and not is_debugging() and has_instructions("avx2") and has_onednn(dtype)
    in_bfloat16 = use_onednn and dtype == jnp.bfloat16
    rules, memory = cpu_rules(in_bfloat16), host_memory() // jax.local_device_count()
    wide_vectors: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if in_bfloat16 else {}
    return Hardware(
        name="CPU",
        dtype=jnp.bfloat16 if in_bfloat16 else jnp.float32,
        fastest=rules,
        exact_ops=Ops(
            conv=Op(winograd.conv, conv_backward),
            grouped_conv=grouped_by(Op(winograd.conv, conv_backward)),
            max_pool=Op(fast_pool.max_pool, max_pool_backward),
        ),
        steps_between_waits=1,  # A wait costs nothing beside a step here, and each queued step would hold its memory.
        packs_state=False,
        eval_batch_size=128,
        eval_pixels=2**21,
        compiler_options=onednn.OPTIONS | wide_vectors if use_onednn else {},
        one_off_options={"xla_backend_optimization_level": 0},
        memory=memory,
        data_bytes=min(memory / 8, 2**30),  # Streaming costs a CPU next to nothing.
        muon_by_gram=True,
        cores=CORES if hasattr(os, "sched_setaffinity") and not is_debugging() else 1,
    )


def accelerator_rules(devices: int) -> dict[str, Any]:
    """Convolution is left to autodiff, whose gradients already map onto cuDNN's kernels."""
    return {
        "cross_entropy": textbook_rules()["cross_entropy"],
        # Across devices, XLA would gather every device's part of a paired sum, and not add them on the way.
        **one_pass_norm(recast=False, sums=fast_norm.paired_sums if devices == 1 else fast_norm.two_sums),
        "add_bias": Op(fast_dense.add_bias, add_bias_backward, manual=True),
        "max_pool": TILED_MAX_POOL,
        "relu": Op(fast_activations.relu, fast_activations.relu_backward_from_output, manual=True),
    }


def accelerator(device: Any, deterministic: bool = False, count: int = 1) -> Hardware:
    # NVIDIA's tensor cores take bfloat16 from compute capability 8.0 (the A100) on.
    capability = str(getattr(device, "compute_capability", ""))
    lacks_bfloat16 = capability.partition(".")[0] in ("5", "6", "7")
    options = {}
    if deterministic:  # By default a GPU adds up in whatever order its threads finish, and picks kernels by timing.
        options["xla_gpu_deterministic_ops"] = True
    if jax.process_count() > 1:  # The others would wait for the share of a process that found its program cached.
        options["xla_gpu_shard_autotuning"] = False
    memory = (device.memory_stats() or {}).get("bytes_limit")
    return Hardware(
        name=device.device_kind,
        dtype=jnp.float32 if lacks_bfloat16 else jnp.bfloat16,
        fastest=accelerator_rules(count),
        exact_ops=Ops(),
        steps_between_waits=1 if is_debugging() else 100,
        packs_state=not is_debugging(),
        eval_batch_size=1000,
        eval_pixels=2**23,
        compiler_options=options,
        one_off_options=options,
        memory=memory,
        # It reaches the device through the host's memory.
        data_bytes=min(memory or math.inf, host_memory()) / 3,
    )


@functools.cache
def has_instructions(flag: str) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and flag in cpuinfo.read_text()


@functools.cache
def has_onednn(dtype: DTypeLike) -> bool:
    """Return True if this build of XLA knows the oneDNN options, and sends a convolution there when given them.

    In float32 it sends only narrow ones, which it would otherwise leave to a slower kernel.
    """
    x, w = (jax.ShapeDtypeStruct(shape, dtype) for shape in ((16, 16, 16, 16), (3, 3, 16, 16)))
    try:
        return "onednn$conv" in (jax.jit(conv).lower(x, w).compile(dict(onednn.OPTIONS)).as_text() or "")
    except jax.errors.JaxRuntimeError:
        return False


def has_nvidia_gpu() -> bool:
    """Return True if the machine has an NVIDIA GPU, whether or not JAX can use it."""
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so").exists()


def unused_gpu_warning() -> str | None:
    if jax.default_backend() == "cpu" and has_nvidia_gpu():
        return f"This machine has an NVIDIA GPU that JAX cannot use. {GPU_NEEDS}"
    return None


def require_backend() -> None:
    """Start JAX, and explain a failure. With JAX_PLATFORMS=cuda,cpu, a GPU that is present and unusable is one."""
    try:
        jax.local_devices()
    except RuntimeError as error:
        remedy = GPU_NEEDS if "cuda" in str(error) else "Change or unset JAX_PLATFORMS."
        raise UserError(f"JAX cannot start: {first_line(error).partition(' (set JAX_')[0]}\n{remedy}") from error


def share_gpu() -> None:
    """Take a GPU's memory as it is needed, so as to run beside a training job. JAX would reserve three quarters."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@functools.cache
def prepare_process() -> None:
    """Turn on the persistent compilation cache and, with no GPU, keep freed memory for the next step.

    Call this before JAX computes anything: the memory settings miss any thread that is already running.
    """
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        replace_damaged_programs(cache_dir() / "compiled")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not has_nvidia_gpu():
        HEAP.keep_freed_memory()
