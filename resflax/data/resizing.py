"""Brings an image of bytes to a network's shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from resflax.data.files.viewing import flattened
from resflax.data.preparation import MODES, PADDING, Preparation
from resflax.errors import UserError

BICUBIC = Image.Resampling.BICUBIC
MAX_SCALED = 2**24
"""A very thin image would scale to more pixels than this, so only the part that is kept is computed."""


def fit(image: Image.Image, rule: Preparation) -> np.ndarray:
    """Stretch, pad or crop a picture to the rule's shape."""
    channels = rule.shape[-1]
    if channels not in MODES:
        raise UserError(f"The image is a picture in grey or colour, and the model takes {channels} channels.")
    image = image if image.mode == MODES[channels] else image.convert(MODES[channels])
    return np.asarray(resized(image, rule)).reshape(rule.shape)


def resized(image: Image.Image, rule: Preparation) -> Image.Image:
    height, width = rule.shape[:2]
    if rule.resize:
        return as_published(image, rule.resize, height, width)
    if rule.fit == "crop":
        return ImageOps.fit(image, (width, height), BICUBIC)
    if rule.fit == "pad" and min(height * image.width / image.height, width * image.height / image.width) >= 1:
        return ImageOps.pad(image, (width, height), BICUBIC, (PADDING,) * 3 if image.mode == "RGB" else PADDING)
    return image.resize((width, height), BICUBIC)  # Padding would also leave no pixel of a very thin image.


def as_published(image: Image.Image, resize: Mapping[str, Any], height: int, width: int) -> Image.Image:
    """Scale and keep the centre, with torchvision's rounding."""
    (rows, cols), resample = resize["to"], Image.Resampling[resize["filter"].upper()]
    if resize["mode"] == "center":
        rows, cols = (
            max(rows, int(cols * image.height / image.width)),
            max(cols, int(rows * image.width / image.height)),
        )
    top, left = round((rows - height) / 2), round((cols - width) / 2)
    if rows * cols <= MAX_SCALED:
        return image.resize((cols, rows), resample).crop((left, top, left + width, top + height))
    box = np.multiply((left, top, left + width, top + height), (image.width / cols, image.height / rows) * 2)
    return image.resize((width, height), resample, tuple(box))


def fit_array(image: np.ndarray, rule: Preparation) -> np.ndarray:
    """Bring an HWC array of bytes, or of floats from 0 to 255, to the rule's shape, as `fit` does a Pillow image."""
    channels, shape = image.shape[-1], rule.shape
    if image.shape == shape:
        return image
    if image.dtype.kind == "f":
        return fit_floats(image, rule)
    if channels == shape[-1] and channels not in MODES:
        grey = rule._replace(shape=(*shape[:2], 1))
        return np.concatenate([fit_array(plane, grey) for plane in np.split(image, channels, -1)], -1)
    if channels not in (*MODES, 4) or shape[-1] not in MODES:
        raise UserError(f"The image has {channels} channels, and the model takes {shape[-1]}.")
    picture = Image.fromarray(image[..., 0] if channels == 1 else image)
    return fit(flattened(picture, rule) if channels == 4 else picture, rule)


def fit_floats(image: np.ndarray, rule: Preparation) -> np.ndarray:
    """Do for floats what `fit` does for bytes, with no rounding."""
    channels, wanted = image.shape[-1], rule.shape[-1]
    if channels == 4 and wanted in MODES:
        image, channels = rule.ground + (image[..., :3] - rule.ground) * image[..., 3:] / 255, 3
    if (channels, wanted) == (3, 1):
        image = image @ np.array([[0.299], [0.587], [0.114]], np.float32)  # Pillow's weights for grey.
    elif channels != wanted and (channels, wanted) != (1, 3):
        raise UserError(f"The image has {channels} channels, and the model takes {wanted}.")
    planes = [resized(Image.fromarray(plane), rule) for plane in np.moveaxis(image.astype(np.float32), -1, 0)]
    return np.broadcast_to(np.stack([*map(np.asarray, planes)], -1).clip(0, 255), rule.shape)
