"""What a classifier can be given: files, folders, Pillow images and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resflax.data.files.deep import read_deep
from resflax.data.files.images import FlattenedError, UnreadableError, prepare, read_image
from resflax.data.files.walking import find_images
from resflax.data.pixels import MAX_COLOURS, as_images, as_levels
from resflax.data.preparation import Preparation, Shape
from resflax.data.resizing import fit_array
from resflax.errors import UserError, first_line

Input = str | Image.Image | np.ndarray
"""One image: a file's path, or HWC pixels from 0 to 255."""


def list_inputs(images: Any, rule: Preparation, rounded: bool = True) -> list[Input]:
    """Turn whatever `predict` accepts into a list of single images. Floats become bytes only if `rounded`."""
    if isinstance(images, str | os.PathLike):
        path = os.path.expanduser(images)  # noqa: PTH111
        return [*find_images(path)[0]] if path and Path(path).is_dir() else [path]
    if isinstance(images, Image.Image):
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
            convert = as_images if rounded else as_levels
            return [*convert(array[None] if is_one_image(array, rule.shape) else array, "The array", rule)]
    if isinstance(images, bytes) or not isinstance(images, Iterable):
        raise UserError(f"Expected files, folders, Pillow images or arrays, not {type(images).__name__}.")
    return [image for item in images for image in list_inputs(item, rule, rounded)]


def is_one_image(array: np.ndarray, shape: Shape) -> bool:
    """Three axes may be one image with its channels, or many grey ones."""
    if array.ndim != 3 or (shape[-1] == 1 and array.shape[1:] == shape[:2]):
        return array.ndim == 2
    return array.shape[-1] <= MAX_COLOURS or shape[-1] in (array.shape[-1], array.shape[0])


def read_input(image: Input, rule: Preparation) -> np.ndarray:
    if isinstance(image, str):
        return read_image(image, rule)
    if isinstance(image, np.ndarray):
        return fit_array(image, rule)
    try:
        return prepare((read_deep(image) if rule.version > 1 else None) or image, rule)
    except FlattenedError as error:
        raise UnreadableError(f"{getattr(image, 'filename', '') or 'The image'}: {error}") from error
