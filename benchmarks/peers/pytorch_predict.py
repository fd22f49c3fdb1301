"""`predict` in PyTorch: ResNet-18 with its normalisation folded away, channels-last, and workers that decode.

python -m benchmarks.peers.pytorch_predict SIDE {float32,bfloat16} PATH

The weights are random, so it reads no file of them.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = 1 if inputs == width else 2
        self.conv1, self.conv2 = nn.Conv2d(inputs, width, 3, stride, 1), nn.Conv2d(width, width, 3, 1, 1)
        self.shortcut = nn.Conv2d(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.conv2(self.conv1(x).relu_()).add_(self.shortcut(x)).relu_()


class Photos(Dataset):
    def __init__(self, paths: list[Path], side: int) -> None:
        self.paths, self.side = paths, side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(ImageOps.fit(Image.open(self.paths[index]).convert("RGB"), (self.side, self.side)))


@torch.inference_mode()
def main(side: int, dtype: torch.dtype, path: Path) -> None:
    widths, device = [64, 64, 64, 128, 128, 256, 256, 512, 512], "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False  # Or a GPU's float32 would keep only ten bits, where resflax keeps all.
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(
        *stem, *map(Block, widths, widths[1:]), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    )
    model = model.to(device, dtype, memory_format=torch.channels_last).eval()
    paths = sorted(path.glob("*/*")) if path.is_dir() else [path]
    names, workers = iter(paths), min(os.cpu_count() or 1, len(paths) // 100)
    print("path,label,confidence")
    for images in DataLoader(Photos(paths, side), batch_size=8 if device == "cpu" else 128, num_workers=workers):
        chances, labels = model(images.to(device).permute(0, 3, 1, 2).to(dtype) / 255).float().softmax(1).max(1)
        for label, chance in zip(labels.tolist(), chances.tolist(), strict=True):
            print(f"{next(names)},{label},{chance:.6f}")


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(torch, sys.argv[2]), Path(sys.argv[3]))
