"""What is timed. It imports no framework, so that each peer can run in an environment of its own."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CLASSES = 10


@dataclasses.dataclass(frozen=True)
class Case:
    """A shipped config's network and optimiser, restated for the peers, on one size of input."""

    config: str
    family: str
    """`lazar` (ResNet-30's blocks), `he`, `tutorial` or `convnet`. Only PyTorch has `wide`, `convnext` and `vit`."""
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    optimizer: str
    """`adam`, `adamw`, `momentum` (SGD with momentum and weight decay) or `sgd`."""
    rate: float
    shape: tuple[int, int, int] = (32, 32, 3)
    batch: int = 128
    patch: int = 1
    forward_flops: int | None = None
    """For the families that `train_flops` does not work out. A test holds it to the report's count."""

    def units(self) -> list[tuple[int, int]]:
        """The width and stride of each residual block."""
        return [
            (width, 2 if stage and not i else 1)
            for stage, (width, count) in enumerate(zip(self.widths, self.blocks, strict=True))
            for i in range(count)
        ]

    def train_flops(self) -> float:
        """For one image: two operations for each multiply-add, and a backward pass of twice the forward's work."""
        side, _, channels = self.shape
        if self.forward_flops:
            return 3 * self.forward_flops
        if self.family == "tutorial":
            return 6 * (side - 2) ** 2 * self.widths[0] * (9 * channels + CLASSES)
        if self.family == "convnet":
            total = 0
            for width in self.widths:
                total += side**2 * 9 * width * (channels + width)
                side, channels = side // 2, width
            return 6 * (total + side**2 * channels * CLASSES)
        total, channels = side**2 * 9 * channels * self.widths[0], self.widths[0]
        for width, stride in self.units():
            side //= stride
            projection = channels if stride > 1 and self.family == "lazar" else 0
            total += side**2 * width * (9 * channels + 9 * width + projection)
            channels = width
        return 6 * (total + channels * CLASSES)

    def data(self, batches: int) -> tuple[np.ndarray, np.ndarray]:
        """Random images and labels. Speed does not depend on what the pixels show."""
        count = batches * self.batch
        images = np.random.default_rng(0).integers(256, size=(count, *self.shape), dtype=np.uint8)
        return images, np.arange(count) % CLASSES


class Runner(NamedTuple):
    """A peer, ready to run. Each function makes one pass over the data, and returns when the device is done."""

    train: Callable[[], object]
    infer: Callable[[], object]
    parameters: int
    device_peak_bytes: Callable[[], int | None]
    libraries: tuple[str, ...]


RESNET30 = Case("resnet30", "lazar", (64, 128, 256, 512), (2, 5, 5, 2), "adam", 1e-3)
RESNET20 = Case("resnet20", "he", (16, 32, 64), (3, 3, 3), "momentum", 0.1)

CASES = {
    "resnet30": RESNET30,
    "resnet20": RESNET20,
    "resnet30 at batch 1024": dataclasses.replace(RESNET30, batch=1024),
    "resnet110": dataclasses.replace(RESNET20, blocks=(18, 18, 18), rate=0.01),
    "mnist_cnn": Case("mnist_cnn", "tutorial", (16,), (), "sgd", 0.2, (28, 28, 1)),
    "mnist_convnet": Case("mnist_convnet", "convnet", (16, 32), (), "adamw", 0.005, (28, 28, 1)),
    "wrn16_4": Case("wrn16_4", "wide", (64, 128, 256), (2, 2, 2), "momentum", 0.1, forward_flops=785_224_704),
    "convnext_cifar": Case(
        "convnext_cifar", "convnext", (40, 80, 160, 320), (2, 2, 6, 2), "adamw", 1e-3, patch=2, forward_flops=88_577_280
    ),
    "vit_cifar": Case("vit_cifar", "vit", (192,), (6,), "adamw", 1e-3, patch=4, forward_flops=365_699_328),
    "resnet20 at batch 32": dataclasses.replace(RESNET20, batch=32),
    "resnet20 at batch 1024": dataclasses.replace(RESNET20, batch=1024),
    "resnet20 on 48x48 at batch 100": dataclasses.replace(RESNET20, shape=(48, 48, 3), batch=100),
    "resnet30 at batch 32": dataclasses.replace(RESNET30, batch=32),
}
"""The most important come first."""
