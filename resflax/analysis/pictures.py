"""Arrays as PNG files: images, filters and feature maps. The page enlarges them."""

import io

import numpy as np
from PIL import Image

COLUMNS = 16
WIDTH = 1024


def image_png(image: np.ndarray, zoom: int = 1) -> bytes:
    """Encode an HWC image of bytes. Of more than three channels this shows three, and of two the first."""
    picture = Image.fromarray(image[..., :3] if image.shape[-1] >= 3 else image[..., 0])
    file = io.BytesIO()
    picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST).save(file, "png")
    return file.getvalue()


def heat_png(image: np.ndarray, heat: np.ndarray, zoom: int = 1) -> bytes:
    """Draw a coarse map from 0 to 1 over a grey copy of an HWC image."""
    from matplotlib import colormaps

    grey = image[..., :3].mean(axis=-1, keepdims=True).repeat(zoom, axis=0).repeat(zoom, axis=1)
    smooth = Image.fromarray(np.nan_to_num(heat).astype(np.float32)).resize(
        grey.shape[1::-1], Image.Resampling.BILINEAR
    )
    colours = 255 * colormaps["inferno"](np.asarray(smooth))[..., :3]
    return image_png(np.rint(0.45 * grey + 0.55 * colours).astype(np.uint8))


def filters_png(filters: np.ndarray) -> bytes:
    return mosaic(np.moveaxis(filters, -1, 0))


def feature_maps_png(maps: np.ndarray) -> bytes:
    return mosaic(np.moveaxis(maps, -1, 0)[..., None])


def mosaic(tiles: np.ndarray) -> bytes:
    """Signed NHWC tiles in rows. Each is scaled by its own largest value, with zero as mid-grey."""
    tiles = np.nan_to_num(tiles.astype(np.float64))
    largest = np.abs(tiles).max(axis=(1, 2, 3), keepdims=True)
    pixels = np.rint(127.5 + 127.5 * tiles / np.where(largest > 0, largest, 1)).astype(np.uint8)
    zoom = max(WIDTH // COLUMNS // pixels.shape[2], 1)
    pixels = pixels.repeat(zoom, axis=1).repeat(zoom, axis=2)
    gap = pixels.shape[2] // 16 + 1
    pixels = np.pad(pixels, ((0, -len(pixels) % COLUMNS), (0, gap), (0, gap), (0, 0)), constant_values=255)
    rows = pixels.reshape(-1, COLUMNS, *pixels.shape[1:]).swapaxes(1, 2)
    return image_png(rows.reshape(-1, COLUMNS * pixels.shape[2], pixels.shape[3]))
