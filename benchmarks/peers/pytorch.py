"""PyTorch, as commonly written with mixed precision, and with every speed-up that it offers."""

from collections.abc import Callable, Iterable

import torch
from torch import nn
from torch.nn import functional as fn
from torch.optim import Optimizer

from benchmarks.cases import CLASSES, Case, Runner
from benchmarks.peers import pytorch_modern


class LazarBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(inputs, width, 3, stride, 1), nn.Conv2d(width, width, 3, 1, 1)
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.shortcut = nn.Conv2d(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.conv2(self.norm1(self.conv1(x).relu_()))
        return self.norm2(y.add_(self.shortcut(x)).relu_())


class HeBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*conv_norm(inputs, width, stride), nn.ReLU(True), *conv_norm(width, width))
        self.added = width - inputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = fn.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
        return self.body(x).add_(shortcut).relu_()


def conv_norm(inputs: int, width: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]


def network(case: Case) -> nn.Module:
    if case.family in pytorch_modern.NETWORKS:
        return pytorch_modern.NETWORKS[case.family](case)  # type: ignore[operator]
    side, _, channels = case.shape
    first = case.widths[0]
    if case.family == "tutorial":
        head = nn.Linear((side - 2) ** 2 * first, CLASSES, bias=False)
        return nn.Sequential(nn.Conv2d(channels, first, 3, bias=False), nn.Tanh(), nn.Flatten(), nn.Dropout(0.5), head)
    layers: list[nn.Module] = []
    if case.family == "convnet":
        for width in case.widths:
            layers += [*conv_norm(channels, width), nn.ReLU(True), *conv_norm(width, width), nn.ReLU(True)]
            layers.append(nn.MaxPool2d(2))
            channels, side = width, side // 2
        return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(side**2 * channels, CLASSES))
    if case.family == "lazar":
        layers += [nn.BatchNorm2d(channels), nn.Conv2d(channels, first, 3, 1, 1), nn.ReLU(True), nn.BatchNorm2d(first)]
    else:
        layers += [*conv_norm(channels, first), nn.ReLU(True)]
    channels = first
    for width, stride in case.units():
        layers.append((LazarBlock if case.family == "lazar" else HeBlock)(channels, width, stride))
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def make_optimizer(case: Case, params: Iterable[nn.Parameter], fused: bool | None, captured: bool) -> Optimizer:
    if case.optimizer in ("sgd", "momentum"):
        extra = {"momentum": 0.9, "weight_decay": 1e-4} if case.optimizer == "momentum" else {}
        return torch.optim.SGD(params, case.rate, fused=fused, **extra)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[case.optimizer]
    return kind(params, case.rate, fused=fused, capturable=captured)


def as_cuda_graph(step: Callable[[torch.Tensor], None], example: torch.Tensor) -> Callable[[torch.Tensor], None]:
    """Record `step` once, and return a function that replays it on another batch of indices."""
    indices, side = example.clone(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):  # Compilation, cuDNN's search and the optimiser's first step cannot be recorded.
            step(indices)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(indices)

    def replay(batch: torch.Tensor) -> None:
        indices.copy_(batch)
        graph.replay()

    return replay


def prepare(case: Case, batches: int, *, best: bool, precision: str, one_graph: bool = True) -> Runner:
    """`best` adds channels-last, a fused optimiser, data on the device and, on a GPU, `torch.compile`.

    There, `one_graph` records the whole step as a CUDA graph. Without it, the compiler's graphs omit the optimiser.
    """
    gpu = torch.cuda.is_available()
    device, captured = "cuda" if gpu else "cpu", best and gpu and one_graph
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if best else torch.contiguous_format
    model = network(case).to(device, memory_format=layout)
    optimizer = make_optimizer(case, model.parameters(), best or None, captured)
    images, labels = (torch.from_numpy(array).to(device if best else "cpu") for array in case.data(batches))
    total = torch.zeros((), dtype=torch.long, device=device)

    def loss_and_correct(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16", cache_enabled=not captured):
            logits = model((x.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout))
            return fn.cross_entropy(logits, y), (logits.argmax(1) == y).sum()

    mode = "default" if captured else "reduce-overhead"
    run = torch.compile(loss_and_correct, mode=mode) if best and gpu else loss_and_correct

    def step(batch: torch.Tensor) -> None:
        loss, correct = run(images[batch].to(device), labels[batch].to(device))
        total.add_(correct)
        if model.training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    steps: dict[bool, Callable[[torch.Tensor], None]] = {}

    def one_pass(training: bool) -> int:
        model.train(training)
        order = (torch.randperm if training else torch.arange)(len(labels), device=labels.device)
        with torch.set_grad_enabled(training):
            if training not in steps:
                steps[training] = as_cuda_graph(step, order[: case.batch]) if captured else step
            for batch in order.split(case.batch):
                steps[training](batch)
        return int(total)

    return Runner(
        train=lambda: one_pass(True),
        infer=lambda: one_pass(False),
        parameters=sum(p.numel() for p in model.parameters()),
        device_peak_bytes=lambda: torch.cuda.max_memory_allocated() if gpu else None,
        libraries=("torch",),
    )
