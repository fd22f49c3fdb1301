"""The one rule by which any image is brought to a network's shape."""

import numpy as np
from PIL import Image, ImageOps

from resflax.data.dataset import Shape
from resflax.data.files.viewing import flattened
from resflax.errors import UserError

MODES = {1: "L", 3: "RGB"}
SMALLEST_DRAFT = 336


def fit(image: Image.Image, shape: Shape) -> np.ndarray:
    """Scale the image until it just covers `shape`, and keep the centre."""
    height, width, channels = shape
    image = image if image.mode == MODES[channels] else image.convert(MODES[channels])
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)).reshape(shape)


def fit_array(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize and crop an HWC array of bytes, as `fit` does a Pillow image."""
    channels = image.shape[-1]
    if image.shape == shape:
        return image
    if channels == shape[-1] and channels not in MODES:
        return np.concatenate([fit_array(plane, (*shape[:2], 1)) for plane in np.split(image, channels, -1)], -1)
    if channels not in (*MODES, 4) or shape[-1] not in MODES:
        raise UserError(f"The images have {channels} channels, and the model takes {shape[-1]}.")
    picture = Image.fromarray(image[..., 0] if channels == 1 else image)
    return fit(flattened(picture) if channels == 4 else picture, shape)


def require_file_channels(shape: Shape) -> None:
    if shape[-1] not in MODES:
        raise UserError(f"The model takes {shape[-1]} channels, and image files give 1 or 3. Give it arrays.")


def draft_side(shape: Shape) -> int:
    """Return the least side for a JPEG's fast decoding, at a half, a quarter or an eighth of its size."""
    return max(SMALLEST_DRAFT, 3 * max(shape[:2]) // 2)


def preprocessing(shape: Shape) -> dict[str, str]:
    """Describe how a program must prepare an image, for an exported file's metadata."""
    return {
        "resize": (
            "Turn the image upright by its EXIF tag, in sRGB and on white where it is transparent. Scale it with"
            f" antialiased bicubic filtering until it just covers a height of {shape[0]} and a width of {shape[1]}, and"
            " keep the centre, as Pillow's ImageOps.fit does. Pass NHWC bytes: the network normalises them."
        ),
        "mode": MODES.get(shape[-1], ""),
        "jpeg_draft": str(draft_side(shape)),
    }
