"""PyTorch, as commonly written with mixed precision, and with every speed-up that it offers."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional as fn

from benchmarks.cases import CLASSES, Case, Runner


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


def make_optimizer(case: Case, params: Iterable[nn.Parameter], fused: bool | None) -> torch.optim.Optimizer:
    if case.optimizer == "momentum":
        return torch.optim.SGD(params, case.rate, momentum=0.9, weight_decay=1e-4, fused=fused)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[case.optimizer]
    return kind(params, case.rate, fused=fused)


def prepare(case: Case, batches: int, *, best: bool) -> Runner:
    """`best` adds channels-last, a fused optimiser, data on the device and, on a GPU, CUDA graphs."""
    gpu = torch.cuda.is_available()
    device = "cuda" if gpu else "cpu"
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if best else torch.contiguous_format
    model = network(case).to(device, memory_format=layout)
    optimizer = make_optimizer(case, model.parameters(), fused=best or None)
    images, labels = (torch.from_numpy(array).to(device if best else "cpu") for array in case.data(batches))

    def loss_and_correct(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(device, torch.bfloat16):
            logits = model((x.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout))
            return fn.cross_entropy(logits, y), (logits.argmax(1) == y).sum()

    run = torch.compile(loss_and_correct, mode="reduce-overhead") if best and gpu else loss_and_correct

    def one_pass(training: bool) -> int:
        model.train(training)
        order = (torch.randperm if training else torch.arange)(len(labels), device=labels.device)
        total = torch.zeros((), dtype=torch.long, device=device)
        with torch.set_grad_enabled(training):
            for batch in order.split(case.batch):
                loss, correct = run(images[batch].to(device), labels[batch].to(device))
                total += correct
                if training:
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
        return int(total)

    return Runner(
        train=lambda: one_pass(True),
        infer=lambda: one_pass(False),
        parameters=sum(p.numel() for p in model.parameters()),
        device_peak_bytes=lambda: torch.cuda.max_memory_reserved() if gpu else None,
        libraries=("torch",),
    )
