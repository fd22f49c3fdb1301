"""What a classifier can be given: files, folders, Pillow images and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resflax.data.dataset import Shape
from resflax.data.files.images import read_image
from resflax.data.files.listing import find_images
from resflax.data.files.viewing import flattened
from resflax.data.pixels import MAX_COLOURS, as_images
from resflax.data.resizing import fit, fit_array, require_file_channels
from resflax.errors import UserError, first_line

Input = str | Image.Image | np.ndarray
"""One image: a file's path, or HWC bytes."""


def list_inputs(images: Any, shape: Shape) -> list[Input]:
    """Turn whatever `predict` accepts into a list of single images. `shape` is the model's."""
    if isinstance(images, str | os.PathLike):
        require_file_channels(shape)
        path = os.path.expanduser(images)  # noqa: PTH111
        return [*find_images(path)[0]] if path and Path(path).is_dir() else [path]
    if isinstance(images, Image.Image):
        require_file_channels(shape)
        try:
            images.load()  # Here, because threads must not load one image at once.
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot read {getattr(images, 'filename', '') or 'the image'}: {first_line(error)}"
            ) from error
        return [images]
    if hasattr(images, "shape"):
        array = np.asarray(images)
        if array.ndim and not len(array):
            return []
        if array.dtype.kind not in "OU":
            return [*as_images(array[None] if is_one_image(array, shape) else array, "The array", shape)]
    if isinstance(images, bytes) or not isinstance(images, Iterable):
        raise UserError(f"Expected files, folders, Pillow images or arrays, not {type(images).__name__}.")
    return [image for item in images for image in list_inputs(item, shape)]


def is_one_image(array: np.ndarray, shape: Shape) -> bool:
    """Three axes may be one image with its channels, or many grey ones."""
    if array.ndim != 3 or (shape[-1] == 1 and array.shape[1:] == shape[:2]):
        return array.ndim == 2
    return array.shape[-1] <= MAX_COLOURS or shape[-1] in (array.shape[-1], array.shape[0])


def read_input(image: Input, shape: Shape) -> np.ndarray:
    if isinstance(image, str):
        return read_image(image, shape)
    return fit(flattened(image), shape) if isinstance(image, Image.Image) else fit_array(image, shape)
