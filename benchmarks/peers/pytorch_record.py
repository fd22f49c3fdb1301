"""The recipe of the CIFAR-10 record, Keller Jordan's airbench with Muon, in PyTorch at its best.

`record_clock.py` runs this on an `.npz` file. For each line of standard input it does the next piece of a run, and
answers with a line of JSON.
"""

import json
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as fn

BATCH, EPOCHS, WHITENING_EPOCHS, SHIFT = 2000, 8, 3, 2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def conv_from_identity(inputs: int, width: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight[:inputs])
    return conv


def norm_and_gelu(width: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(width, momentum=0.4)
    norm.weight.requires_grad_(False)
    return [norm, nn.GELU()]


class Network(nn.Module):
    def __init__(self, images: Tensor, classes: int) -> None:
        super().__init__()
        patches = fn.unfold(images.float(), 2).mT.flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.reshape(-1, images.shape[1], 2, 2)
        self.register_buffer("whitening", torch.cat([filters, -filters]))
        channels = 2 * len(filters)
        self.whitening_bias, layers = nn.Parameter(torch.zeros(channels)), [nn.GELU()]
        for width in (64, 256, 256):
            layers += [conv_from_identity(channels, width), nn.MaxPool2d(2), *norm_and_gelu(width)]
            layers += [conv_from_identity(width, width), *norm_and_gelu(width)]
            channels = width
        self.body = nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten())
        self.head = nn.Parameter(torch.randn(classes, channels))

    def forward(self, x: Tensor, trains_whitening: bool = False) -> Tensor:
        bias = self.whitening_bias if trains_whitening else self.whitening_bias.detach()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=x.dtype == torch.bfloat16):
            features = self.body(fn.conv2d(x.contiguous(memory_format=torch.channels_last), self.whitening, bias))
            return fn.linear(features, self.head).float() / self.head.shape[1]


def tuned(function: Any, mode: str = "default") -> Any:
    return torch.compile(function, mode=mode, dynamic=False) if DEVICE == "cuda" else function


@tuned
def orthogonal(x: Tensor) -> Tensor:
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


@torch.no_grad()
def muon_step(w: Tensor, velocity: Tensor, rate: float, dtype: torch.dtype) -> None:
    velocity.mul_(0.6).add_(w.grad)
    direction = orthogonal(w.grad.add(velocity, alpha=0.6).flatten(1).to(dtype))
    w.mul_(math.sqrt(len(w)) / w.norm()).sub_(direction.view(w.shape), alpha=rate)


def shifted(padded: Tensor, side: int) -> Tensor:
    """Cut each image out at a random place, first among the rows and then among the columns."""
    for axis in (2, 3):
        starts = torch.randint(2 * SHIFT + 1, (len(padded),), device=DEVICE)
        cut = torch.empty_like(padded.narrow(axis, 0, side))
        for start in range(2 * SHIFT + 1):
            cut[starts == start] = padded.narrow(axis, start, side)[starts == start]
        padded = cut
    return padded


def run(data: dict[str, Tensor], seed: int, most_steps: int | None = None) -> Iterator[dict[str, float]]:
    """Train and test, and yield the share that is done after each epoch. `most_steps` cuts each epoch short."""
    torch.manual_seed(seed)
    images, labels, side = data["x_train"], data["y_train"], data["x_train"].shape[-1]
    model = Network(images[:5000], int(labels.max()) + 1).to(DEVICE, memory_format=torch.channels_last)
    forward = tuned(model, "max-autotune")
    filters = {w: torch.zeros_like(w) for w in model.body.parameters() if w.ndim == 4}
    biases = [w for w in model.body.parameters() if w.ndim == 1 and w.requires_grad]
    groups = [([model.whitening_bias], 0.053, WHITENING_EPOCHS), (biases, 0.053, EPOCHS), ([model.head], 0.67, EPOCHS)]
    settings = [{"params": weights, "weight_decay": 2e-6 * BATCH / rate} for weights, rate, _ in groups]
    sgd = torch.optim.SGD(settings, momentum=0.85, nesterov=True, fused=True)
    mirrored = torch.rand(len(images), 1, 1, 1, device=DEVICE) < 0.5
    padded = fn.pad(torch.where(mirrored, images.flip(3), images), (SHIFT,) * 4, "reflect")
    steps = max(len(images) // BATCH, 1)
    for epoch in range(EPOCHS):
        order = torch.randperm(len(images), device=DEVICE).split(BATCH)[:steps]
        augmented = shifted(padded.flip(3) if epoch % 2 else padded, side)
        for step, rows in enumerate(order[:most_steps]):
            logits = forward(augmented[rows], epoch < WHITENING_EPOCHS)
            fn.cross_entropy(logits, labels[rows], label_smoothing=0.2, reduction="sum").backward()
            for group, (_, rate, epochs) in zip(sgd.param_groups, groups, strict=True):
                group["lr"] = rate * max(1 - (epoch + step / steps) / epochs, 0)
            sgd.step()
            for w, velocity in filters.items():
                muon_step(w, velocity, 0.24 * (1 - (epoch + step / steps) / EPOCHS), images.dtype)
            model.zero_grad()
        yield {"done": (epoch + 1) / (EPOCHS + 1)}
    model.eval()
    yield {"done": 1} | scores(forward, data["x_test"][: most_steps and BATCH], data["y_test"][: most_steps and BATCH])


@torch.no_grad()
def scores(forward: Any, images: Tensor, labels: Tensor) -> dict[str, float]:
    """Score the plain view, and the mean of six: mirrored or not, and centred or moved along the diagonal."""
    padded, side = fn.pad(images, (1,) * 4, "reflect"), images.shape[-1]
    moved = [padded[:, :, at : at + side, at : at + side] for at in (1, 0, 2)]
    size = BATCH if DEVICE == "cuda" else 250  # A processor is quicker on what fits its cache.

    def all_logits(view: Tensor) -> Tensor:
        parts = view.contiguous(memory_format=torch.channels_last).split(size)
        return torch.cat([forward(part).clone() for part in parts])  # A CUDA graph reuses its output's memory.

    views = [all_logits(view) for x in moved for view in (x, x.flip(3))]
    found = {"test_accuracy": torch.stack(views).mean(0), "test_accuracy_without_tta": views[0]}
    return {name: (logits.argmax(1) == labels).float().mean().item() for name, logits in found.items()}


def main(path: str, seeds: int, dtype: torch.dtype) -> None:
    torch.backends.cudnn.benchmark = True
    data = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(path).items()}
    pixels = data["x_train"].float()
    mean, deviation = pixels.mean((0, 1, 2)), pixels.std((0, 1, 2))
    for name, array in data.items():
        is_image = name.startswith("x")
        data[name] = ((array - mean) / deviation).permute(0, 3, 1, 2).to(dtype) if is_image else array.long()
    list(run(data, 0, most_steps=None if DEVICE == "cuda" else 1))
    print(json.dumps({"version": torch.__version__}), flush=True)
    pieces = (piece for seed in range(seeds) for piece in run(data, seed))
    for _ in sys.stdin:
        started, piece = time.perf_counter(), next(pieces)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        print(json.dumps(piece | {"seconds": time.perf_counter() - started}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), getattr(torch, sys.argv[3]))
