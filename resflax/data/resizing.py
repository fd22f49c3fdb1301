"""Brings an image of bytes to a network's shape."""

import numpy as np
from PIL import Image, ImageOps

from resflax.data.files.viewing import flattened
from resflax.data.preparation import MODES, PADDING, Preparation
from resflax.errors import UserError

BICUBIC = Image.Resampling.BICUBIC


def fit(image: Image.Image, rule: Preparation) -> np.ndarray:
    """Stretch, pad or crop a picture to the rule's shape."""
    height, width, channels = rule.shape
    if channels not in MODES:
        raise UserError(f"The image is a picture in grey or colour, and the model takes {channels} channels.")
    image, size = image if image.mode == MODES[channels] else image.convert(MODES[channels]), (width, height)
    if rule.fit == "crop":
        image = ImageOps.fit(image, size, BICUBIC)
    elif rule.fit == "pad" and min(height * image.width / image.height, width * image.height / image.width) >= 1:
        image = ImageOps.pad(image, size, BICUBIC, (PADDING,) * channels)
    else:  # Padding would also leave no pixel of a very thin image.
        image = image.resize(size, BICUBIC)
    return np.asarray(image).reshape(rule.shape)


def fit_array(image: np.ndarray, rule: Preparation) -> np.ndarray:
    """Bring an HWC array of bytes to the rule's shape, as `fit` does a Pillow image."""
    channels, shape = image.shape[-1], rule.shape
    if image.shape == shape:
        return image
    if channels == shape[-1] and channels not in MODES:
        grey = rule._replace(shape=(*shape[:2], 1))
        return np.concatenate([fit_array(plane, grey) for plane in np.split(image, channels, -1)], -1)
    if channels not in (*MODES, 4) or shape[-1] not in MODES:
        raise UserError(f"The image has {channels} channels, and the model takes {shape[-1]}.")
    picture = Image.fromarray(image[..., 0] if channels == 1 else image)
    return fit(flattened(picture, rule) if channels == 4 else picture, rule)
