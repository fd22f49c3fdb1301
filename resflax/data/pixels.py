"""Turns an array of images into uint8 NHWC where only one reading is possible, and refuses it where not."""

import numpy as np

from resflax.data.levels import Loss, kind_of, to_bytes, to_levels
from resflax.data.preparation import Preparation
from resflax.errors import UserError

MAX_COLOURS = 4
MIN_LEVELS = 32
"""Floats of which a typical image would use fewer of the 256 levels than this are probably on some other scale."""


def as_images(x: np.ndarray, name: str, rule: Preparation | None = None) -> np.ndarray:
    """Return an array as NHWC bytes. For a trained model, its `rule` tells the channels' axis and any range."""
    if x.size == 0:
        raise UserError(f"{name} is empty. Each split needs at least one image.")
    x = x if rule and x.shape[1:] == rule.shape else channels_last(x, name)
    if not (rule and x.dtype.kind in "iuf" and kind_of(x) in rule.ranges):
        return np.ascontiguousarray(as_bytes(x, name))
    pixels, losses = zip(*(to_bytes(image, rule) for image in x), strict=True)
    if Loss.DETAIL in losses:
        raise UserError(
            f"Image {losses.index(Loss.DETAIL)} of {name.lower()} comes out flat in the model's range of values."
        )
    return np.stack(pixels)


def as_levels(x: np.ndarray, name: str, rule: Preparation) -> np.ndarray:
    """Return an array as `as_images` does, but with any floats left unrounded, from 0 to 255."""
    pixels = as_images(x, name, rule)  # For its refusals.
    x = x if x.shape[1:] == rule.shape else channels_last(x, name)
    if x.dtype != np.uint8 and x.dtype.kind in "iuf" and kind_of(x) in rule.ranges:
        return np.stack([to_levels(image, rule) for image in x]).clip(0, 255).astype(np.float32)
    if x.dtype.kind != "f":
        return pixels
    offset, scale = offset_and_scale(float(x.min()), float(x.max()))
    return (x.astype(np.float32) + offset) * scale


def offset_and_scale(low: float, high: float) -> tuple[float, float]:
    """Return what takes floats to 0 to 255: from -1 to 1, from 0 to 1, or from 0 to 255."""
    return (1, 127.5) if low < 0 else (0, 255) if high <= 1 else (0, 1)


def channels_last(x: np.ndarray, name: str) -> np.ndarray:
    if x.ndim == 3 and min(x.shape[1:]) > 1:
        return x[..., None]
    if x.ndim != 4:
        raise UserError(f"{name} has shape {x.shape}. Reshape it to (images, height, width, channels).")
    _, first, middle, last = x.shape
    if (first <= MAX_COLOURS) != (last <= MAX_COLOURS):
        channels_first = first <= MAX_COLOURS
    elif (first == middle) != (middle == last):
        channels_first = middle == last  # The images are square, so the odd axis out holds the channels.
    else:
        raise UserError(f"{name} has shape {x.shape}, whose channels could come first or last. Make the images square.")
    return np.moveaxis(x, 1, -1) if channels_first else x


def as_bytes(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype == np.uint8:
        return x
    if x.dtype == bool:
        return x.astype(np.uint8) * np.uint8(255)
    if x.dtype.kind not in "iuf":
        raise UserError(f"{name} holds {x.dtype} values. Save the pixels as numbers.")
    low, high = float(x.min()), float(x.max())
    if not np.isfinite([low, high]).all():
        image = int(np.argmin(np.isfinite(x).all(axis=(1, 2, 3))))
        raise UserError(f"{name} has a NaN or an infinity in image {image}. Repair or remove that image.")
    if x.dtype.kind in "iu" and low >= 0 and high <= 255:
        return x.astype(np.uint8)
    if x.dtype.kind == "f" and (pixels := floats_as_bytes(x, low, high)) is not None:
        return pixels
    raise UserError(
        f"{name} holds {x.dtype} values from {low:.4g} to {high:.4g}, so its scale is unknown."
        " Save raw pixels: 0 to 255, or floats from 0 to 1."
    )


def floats_as_bytes(x: np.ndarray, low: float, high: float) -> np.ndarray | None:
    """Try the scales -1 to 1, 0 to 1 and 0 to 255."""
    if low < -1 or high > 255 or (low < 0 and high > 1):
        return None
    offset, scale = offset_and_scale(low, high)
    pixels, rounding = np.empty(x.shape, np.uint8), 0.0
    for start in range(0, len(x), 1024):  # In pieces, to need little more memory than the array itself.
        levels = (x[start : start + 1024].astype(np.float32) + offset) * scale
        pixels[start : start + 1024] = nearest = np.rint(levels)
        rounding = max(rounding, float(np.abs(levels - nearest).max()))
    # Values that land on whole levels were bytes once. Others, as after resizing, must fill enough of the range.
    were_bytes = rounding < 0.1 and (low == high or pixels.min() < pixels.max())
    fills_range = low >= 0 and np.median(pixels.max(axis=(1, 2, 3))) >= MIN_LEVELS
    return pixels if were_bytes or fills_range else None
