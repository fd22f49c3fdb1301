"""MNIST, Fashion-MNIST, CIFAR-10 and CIFAR-100, decoded from their published files with no TensorFlow."""

import functools
import gzip
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resflax.data.download import download, published_files

Arrays = dict[str, np.ndarray]
FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")


def decode_mnist(class_names: list[str], files: dict[str, Path]) -> Arrays:
    """Decode MNIST's IDX files, each of which is a header and then a byte for each pixel or label."""

    def body(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress(files[name].read_bytes()), np.uint8, offset=header)

    arrays: Arrays = {"class_names": np.array(class_names)}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        arrays[f"x_{split}"] = body(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        arrays[f"y_{split}"] = body(f"{prefix}-labels-idx1-ubyte.gz", 8)
    return arrays


def decode_cifar(label_bytes: int, names_file: str, files: dict[str, Path]) -> Arrays:
    """Decode CIFAR's records: the labels, with the finest last, and then the red, green and blue planes."""
    (path,) = files.values()
    with tarfile.open(path, "r|gz") as archive:
        members = {Path(m.name).name: file.read() for m in archive if (file := archive.extractfile(m))}
    arrays: Arrays = {"class_names": np.array(members[names_file].decode().split())}
    for split, prefixes in (("train", ("data_batch", "train")), ("test", ("test",))):
        raw = b"".join(members[name] for name in sorted(members) if name.startswith(prefixes))
        records = np.frombuffer(raw, np.uint8).reshape(-1, label_bytes + 3 * 32 * 32)
        arrays[f"x_{split}"] = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
        arrays[f"y_{split}"] = records[:, label_bytes - 1]
    return arrays


class Standard(NamedTuple):
    shape: tuple[int, int, int]
    classes: int
    decode: Callable[[dict[str, Path]], Arrays]


STANDARD = {
    "mnist": Standard((28, 28, 1), 10, functools.partial(decode_mnist, list("0123456789"))),
    "fashion_mnist": Standard((28, 28, 1), 10, functools.partial(decode_mnist, FASHION_CLASSES)),
    "cifar10": Standard((32, 32, 3), 10, functools.partial(decode_cifar, 1, "batches.meta.txt")),
    "cifar100": Standard((32, 32, 3), 100, functools.partial(decode_cifar, 2, "fine_label_names.txt")),
}


def fetch_standard(name: str, manual_dir: Path) -> Arrays:
    return STANDARD[name].decode(download(name, published_files(name), manual_dir))
