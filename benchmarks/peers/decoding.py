"""Prints the seconds that a library takes to read a folder of images once.

python -m benchmarks.peers.decoding {resflax,keras} FOLDER SIDE
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path


def resflax(folder: str, side: int) -> Callable[[], int]:
    from resflax import default_config
    from resflax.data.files.folders import load_folder
    from resflax.data.shapes import Wanted

    data = default_config().data
    return lambda: sum(len(y) for _, y in load_folder(Path(folder), Wanted(size=side), data).splits().values())


def keras(folder: str, side: int) -> Callable[[], int]:
    from keras.utils import image_dataset_from_directory

    return lambda: sum(len(labels) for _, labels in image_dataset_from_directory(folder, image_size=(side, side)))


if __name__ == "__main__":
    read = {"resflax": resflax, "keras": keras}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
    started = time.perf_counter()
    images = read()
    seconds = time.perf_counter() - started
    assert images == len([*Path(sys.argv[2]).glob("*/*")])
    print(seconds)
