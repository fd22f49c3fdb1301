"""The pieces of the benchmark, most important first. Each gives one entry of the results file."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from benchmarks import commands, folders
from benchmarks.cases import CASES
from benchmarks.race import Contender, race, whole_process

OURS = "resflax"
WITH_EVERY_PEER = ("resnet30", "resnet20", "mnist_cnn", "mnist_convnet")
"""The other cases race only PyTorch, which is the closest."""
GRAPHS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION"


def compiler(**options: Any) -> dict[str, Any]:
    return {"compiler_options": options}


ANY_DEVICE_OPTIONS: dict[str, dict[str, Any]] = {
    "gradients=manual": {"settings": {"gradients": "manual"}},
    "gradients=autodiff": {"settings": {"gradients": "autodiff"}},
    "precision=float32": {"settings": {"precision": "float32"}},
}
CPU_OPTIONS: dict[str, dict[str, Any]] = {
    "without the tuned convolution": {"without": ["conv"]},
    "without the tuned normalisation": {"without": ["batch_norm", "moments"]},
    "without the tuned ReLU": {"without": ["relu"]},
    "without the compiler options": compiler(),
}
GPU_OPTIONS: dict[str, dict[str, Any]] = {
    "CUDA graphs with convolutions": compiler(xla_gpu_enable_command_buffer=GRAPHS),
    "without packing the state": {"packs_state": False},
    "a wait after each step": {"steps_between_waits": 1},
    "without the tuned normalisation": {"without": ["batch_norm", "moments"]},
    "less autotuning": compiler(xla_gpu_autotune_level=2),
    "deterministic kernels": compiler(xla_gpu_deterministic_ops=True),
}


def peers(pythons: Mapping[str, str], gpu: bool, precision: str) -> dict[str, Contender]:
    """PyTorch takes resflax's `precision`, since a device that only emulates bfloat16 is far quicker in float32."""
    torch, keras = (pythons.get(name) or sys.executable for name in ("torch", "keras"))

    def pytorch(**options: bool) -> Contender:
        return Contender("pytorch", {"precision": precision, **options}, torch)

    return {
        OURS: Contender("ours"),
        "PyTorch at its best": pytorch(best=True),
        **({"PyTorch, compiled": pytorch(best=True, one_graph=False)} if gpu else {}),
        "PyTorch, as usual": pytorch(best=False),
        "Keras": Contender("keras_fit", {}, keras),
        "Flax loop": Contender("flax_loop"),
    }


def pieces(
    machine: Mapping[str, Any], pythons: Mapping[str, str], cifar10: str, cache: str, rehearse: bool
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """To `rehearse` is to run a GPU's plan at a tiny size, on any machine."""
    gpu = machine["gpu"] or rehearse
    contenders = peers(pythons, gpu, machine["precision"])
    with_pytorch = {name: each for name, each in contenders.items() if each.module in ("ours", "pytorch")}
    has_bfloat16 = machine["precision"] == "bfloat16"
    rounds = 1 if rehearse else 5
    source = [f"data.source={cifar10}", *["data.train_size=128", "data.test_size=16", "train.epochs=1"] * rehearse]

    def batches(case: str) -> int:
        """Enough for a pass to take about a second at a quarter of the peak rate."""
        fitting = machine["peak_flops"] / 4 / (CASES[case].train_flops() * CASES[case].batch)
        return 1 if rehearse else min(max(round(fitting), 1), 200 if gpu else 40)

    def speed(case: str) -> tuple[str, Callable[[], Any]]:
        rivals = contenders if case in WITH_EVERY_PEER else with_pytorch
        return f"speed/{case}", partial(race, rivals, case, batches(case), rounds, cache)

    def options(case: str) -> Iterator[tuple[str, Callable[[], Any]]]:
        every = list(((GPU_OPTIONS if gpu else CPU_OPTIONS) | ANY_DEVICE_OPTIONS).items())
        for part, start in enumerate(range(0, len(every), 4), 1):
            rivals = {name: Contender("ours", change) for name, change in [(OURS, {}), *every[start : start + 4]]}
            yield f"options/{case}/{part}", partial(race, rivals, case, batches(case), rounds, cache)

    first, second, *others = CASES
    fast = [*source, *["train.batch_size=64"] * rehearse]
    yield speed(first)
    yield speed(second)
    seeds, torch = 25 if machine["gpu"] else 1, contenders["PyTorch at its best"].python
    # In full, the race would take a processor without bfloat16 well over an hour.
    share = [] if has_bfloat16 or gpu else ["data.train_size=4000", "data.test_size=800"]
    if pythons.get("torch") or importlib.util.find_spec("torch"):
        yield "record race", partial(commands.record_clock, cache, seeds, f"--torch={torch}", *share, *fast)
    if gpu:
        yield "run/cifar10_fast", partial(commands.cold_and_warm, "cifar10_fast", *fast)
        yield "run/resnet30", partial(commands.cold_and_warm, "resnet30", *source)
        yield "seeds", partial(commands.probe, cache, "seeds", second, str(batches(second)))
    yield "profile/resnet30", partial(commands.probe, cache, "profile", first)
    yield from options(second)
    # One step of ResNet-30 at batch 1,024 takes a CPU many seconds, and five peers at once more memory than it has.
    yield from (speed(case) for case in others if machine["gpu"] or case != "resnet30 at batch 1024")
    yield "profile/resnet20", partial(commands.probe, cache, "profile", second)
    for name, contender in contenders.items():
        yield f"start/{name}", partial(whole_process, contender, second, batches(second))
    yield "run/quickstart", partial(commands.cold_and_warm, "quickstart")
    yield "run/mnist_cnn", partial(commands.cold_and_warm, "mnist_cnn")
    if not gpu:
        yield "numpy", lambda: commands.python(cache, "-m", "benchmarks.peers.numpy_tutorial")["seconds"]
    photos = 100 if rehearse else 2_000
    yield (
        "folders/predict",
        partial(folders.predicting, pythons.get("torch"), photos, 1 if rehearse else 3, cache, has_bfloat16),
    )
    for name, grain in (("grainy", 1), ("smooth", 0)):
        yield f"decode/{name}", partial(folders.decoding, pythons.get("keras"), photos, grain)
    yield (
        "folders/crops",
        partial(folders.cropping, pythons.get("torch"), photos + 64, 1 if rehearse else 3, cache),
    )
    yield "folders/stream", partial(folders.streaming, 10 * photos)
    yield "commands/small", partial(commands.every_command, cache, "mnist_cnn", "train.epochs=1")
    one_pass = ["data.train_size=1280", "data.test_size=2000", "train.epochs=1", *source]
    yield "commands/large", partial(commands.every_command, cache, "resnet56", *one_pass)
    yield "answers", partial(commands.quick_answers, cache)
    yield "compile", commands.compile_times
    yield "bookkeeping", partial(commands.probe, cache, "bookkeeping", first, str(batches(first)))
    yield "growth", partial(commands.growth, cache, 1 if rehearse else 39 if has_bfloat16 else 10)
    short = (
        source
        if rehearse
        else [*source, "train.epochs=30"]
        if gpu
        else [*source, "data.train_size=10000", "train.epochs=6"]
    )
    for seed in range(1 if rehearse else 3 if has_bfloat16 else 0):
        for precision in ("bfloat16", "float32"):
            settings = [*short, f"seed={seed}", f"precision={precision}"]
            yield f"precision/{precision}/{seed}", partial(commands.train, cache, "resnet20", *settings)
