"""Folders of images: decoding, streaming and `predict`, on JPEG files that are made for the purpose."""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import commands
from benchmarks.race import WorkerError

SIDE, CLASSES = 224, 10
CAMERA, WEB, TINY = (4032, 3024), (500, 375), (48, 48)


def photograph(size: tuple[int, int], random: np.random.Generator, grain: float = 1) -> Image.Image:
    """Detail at several scales, with enough grain that a camera-size JPEG takes over 2 MB, as a real one does."""
    total = np.full((size[1], size[0], 3), 128, np.float32)
    for scale, strength, channels in [(200, 120, 3), (24, 50, 3), (4, 24 * grain, 1), (1, 9 * grain, 1)]:
        noise = random.integers(256, size=(size[1] // scale + 2, size[0] // scale + 2, channels), dtype=np.uint8)
        total += (np.atleast_3d(np.asarray(Image.fromarray(noise.squeeze()).resize(size))) - np.float32(128)) * (
            strength / 256
        )
    return Image.fromarray(total.clip(0, 255).astype(np.uint8))


@contextmanager
def folder_of(images: int, size: tuple[int, int], distinct: int, grain: float = 1) -> Iterator[Path]:
    """Beyond `distinct`, the files are hard links, to save disk. Every contender still decodes each one."""
    with tempfile.TemporaryDirectory() as top:
        paths, random = [Path(top, f"class{i % CLASSES}", f"{i}.jpg") for i in range(images)], np.random.default_rng(0)
        for index, path in enumerate(paths):
            path.parent.mkdir(exist_ok=True)
            if index < distinct:
                photograph(size, random, grain).save(path, quality=90)
            else:
                os.link(paths[index % distinct], path)
        yield Path(top)


def cropping(torch: str | None, images: int, rounds: int, cache: str) -> dict[str, float]:
    """Images a second with random resized crops, from JPEGs of ImageNet's usual size. The contenders take turns."""
    peers = {"resflax": ("resflax", None), "PyTorch": ("pytorch", torch), "PyTorch, bytes": ("pytorch_bytes", torch)}
    rates: dict[str, list[float]] = {name: [] for name in peers}
    with folder_of(images, WEB, 50, grain=2) as photos, tempfile.TemporaryDirectory() as top:
        for split in ("train", "test"):
            Path(top, split).symlink_to(photos)
        for name, (peer, python) in [*peers.items()] * rounds:
            process = commands.python(cache, "-m", "benchmarks.peers.crops", peer, top, executable=python)
            rates[name].append(float(process["output"]))
    return {name: statistics.median(each) for name, each in rates.items()}


def decoding(keras: str | None, images: int, grain: float) -> dict[str, Any]:
    """Seconds for the first pass over camera-size JPEGs, and for resflax's second. Imports are left out."""
    with folder_of(images, CAMERA, 20, grain) as photos, tempfile.TemporaryDirectory() as cache:

        def seconds(peer: str, python: str | None = None) -> float:
            arguments = "-m", "benchmarks.peers.decoding", peer, str(photos), str(SIDE)
            return float(commands.python(cache, *arguments, executable=python)["output"].split()[-1])

        results = {"resflax": seconds("resflax"), "resflax, from its cache": seconds("resflax")}
        try:
            results["Keras"] = seconds("keras", keras)
        except WorkerError as error:
            print(f"  skipping Keras: {str(error).splitlines()[-1]}", file=sys.stderr)
        return {"images": images, "file_bytes": next(photos.glob("*/*")).stat().st_size, "seconds": results}


def predicting(torch: str | None, images: int, rounds: int, cache: str, has_bfloat16: bool) -> dict[str, Any]:
    """Whole-process seconds for ResNet-18 to classify one JPEG and many, after a turn to warm up."""
    with folder_of(max(images, 100), WEB, 500) as photos, tempfile.TemporaryDirectory() as run:
        settings = f"data.source={photos}", f"data.image_size={SIDE}", "data.train_size=32", "data.test_size=8"
        commands.python(cache, "-m", "resflax.main", *commands.flags("resnet18", run, (*settings, "train.epochs=1")))
        contenders: dict[str, tuple[str | None, list[str]]] = {
            "resflax": (None, ["resflax.main", "predict", f"--workdir={run}"]),
            "PyTorch": (torch, ["benchmarks.peers.pytorch_predict", str(SIDE), "float32"]),
        }
        if has_bfloat16:
            contenders["PyTorch in bfloat16"] = torch, ["benchmarks.peers.pytorch_predict", str(SIDE), "bfloat16"]

        def seconds(name: str, path: Path, expected: int | None = None) -> float:
            python, arguments = contenders[name]
            process = commands.python(cache, "-m", *arguments, str(path), executable=python)
            if expected and len(process["output"].splitlines()) != expected + 1:
                raise WorkerError(f"{name} did not classify {expected} images.")
            return process["seconds"]

        one = photos / "class0/0.jpg"
        for name in [*contenders]:
            try:
                seconds(name, one)
            except WorkerError as error:
                print(f"  skipping {name}: {str(error).splitlines()[-1]}", file=sys.stderr)
                del contenders[name]
        results = {}
        for path, count, turns in [(one, 1, 2 * rounds - 1), (photos, max(images, 100), rounds)]:
            times = [{name: seconds(name, path, count) for name in contenders} for _ in range(turns)]
            results[str(count)] = {name: statistics.median(turn[name] for turn in times) for name in contenders}
        return results


def streaming(images: int) -> list[dict[str, Any]]:
    """One epoch of a narrow ResNet-10, which leaves the data as much of the work as it can."""
    network = "model.widths=8,8,16,16", "model.depth=10", "augment.rotate=0", "augment.zoom=0", "train.batch_size=64"
    results = []
    for count, ways in [(images // 10, (False, True)), (images, (True,))]:
        with folder_of(count, TINY, count) as photos, tempfile.TemporaryDirectory() as cache:
            for streams in ways:
                data = f"data.source={photos}", f"data.image_size={SIDE}", f"data.stream={streams}"
                run = commands.train(cache, "resnet18", *network, *data, "train.epochs=1")
                results.append({"images": count, "streams": streams, "data_bytes": count * SIDE**2 * 3} | run)
    return results
