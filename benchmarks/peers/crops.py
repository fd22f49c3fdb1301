"""Delivers one epoch of random resized crops from a folder of JPEGs, and prints the images a second.

python -m benchmarks.peers.crops {resflax,pytorch,pytorch_bytes} FOLDER
"""

import os
import sys
import time
from collections.abc import Callable

BATCH = 64


def ours(folder: str) -> Callable[[int], int]:
    """Chunks as the step receives them, on the device. The step itself mirrors and normalises."""
    import resflax
    from resflax.config.loading import changed
    from resflax.training.batches import chunks

    task = resflax.build_task(
        changed(resflax.get_config("resnet50"), {"data.source": folder, "train.batch_size": BATCH})
    )

    def epoch(number: int) -> int:
        for chunk, _ in chunks(task, number, number * task.steps_per_epoch):
            chunk.images.block_until_ready()
        return task.steps_per_epoch * BATCH

    return epoch


def pytorch(folder: str, as_bytes: bool) -> Callable[[int], int]:
    """The transforms of PyTorch's ImageNet example or, `as_bytes`, only the crop, which leaves the rest to a device."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    usual = transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.225] * 3)
    steps = transforms.Compose(
        [transforms.RandomResizedCrop(224), *([transforms.PILToTensor()] if as_bytes else usual)]
    )
    images, workers = datasets.ImageFolder(f"{folder}/train", steps), len(os.sched_getaffinity(0))
    loader = DataLoader(images, BATCH, shuffle=True, num_workers=workers, persistent_workers=True, drop_last=True)
    return lambda _: sum(len(labels) for _, labels in loader)


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    epoch = ours(folder) if name == "resflax" else pytorch(folder, as_bytes=name == "pytorch_bytes")
    epoch(0)
    started = time.perf_counter()
    print(epoch(1) / (time.perf_counter() - started))
