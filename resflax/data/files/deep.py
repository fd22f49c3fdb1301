"""Reads the files that hold more than a viewer shows: over 8 bits, or channels other than colours."""

import math
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from resflax.data.files.viewing import orientation

FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
"""By EXIF orientation: the axes to reverse, once those from 5 on have had their rows and columns exchanged."""
MIN_IS_WHITE, MIN_IS_BLACK, RGB = 0, 1, 2
UNASSOCIATED_ALPHA = 2
"""Many programs give this mark to any fourth band, such as near infrared."""


class Deep(NamedTuple):
    values: np.ndarray
    """Upright, and HWC."""
    opaque: float = 0
    """If the file calls its last channel alpha, the highest value of that."""
    profile: bytes | None = None

    def split(self, channels: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the values, and any alpha in bytes. To a model that takes all the `channels`, alpha is one of them."""
        if not self.opaque or self.values.shape[-1] == channels:
            return self.values, None
        return self.values[..., :-1], np.rint(np.clip(self.values[..., -1:] / self.opaque, 0, 1) * 255).astype(np.uint8)


def is_tiff(start: bytes) -> bool:
    return start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_tiff(file: IO[bytes], max_values: int) -> Deep | None:
    """Read every channel of a TIFF's first frame. Return None for an ordinary picture, which is Pillow's to read."""
    import tifffile  # Most runs never need it.

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        if not tiff.series:
            raise ValueError("it is a TIFF file with no image in it")
        series = tiff.series[0]
        page, axes = series.keyframe, series.axes
        if axes == "QYX":  # An array that was saved with no names for its axes.
            axes = "YXC" if series.shape[2] < min(series.shape[:2]) else "CYX"
        colours = 3 if page.photometric == RGB else 1
        has_alpha = page.samplesperpixel == colours + 1 and any(page.extrasamples)
        is_plain = page.samplesperpixel == colours + has_alpha and "C" not in axes and page.dtype in (np.uint8, bool)
        is_plain = is_plain and not (has_alpha and page.extrasamples[0] == UNASSOCIATED_ALPHA)
        if is_plain or page.photometric not in (MIN_IS_WHITE, MIN_IS_BLACK, RGB):
            return None
        if math.prod(series.shape) > max_values:
            raise ValueError(f"it has more than {max_values:,} values")
        if series.dtype.kind not in "buif":
            raise ValueError(f"it holds values of {series.dtype}")
        values = series.asarray(maxworkers=1)[tuple(slice(None) if axis in "CSYX" else 0 for axis in axes)]
        kept = [axis for axis in axes if axis in "CSYX"]
        values = np.moveaxis(values, (kept.index("Y"), kept.index("X")), (0, 1))
        values = values.reshape(*values.shape[:2], -1)
        white = 1 if values.dtype.kind in "fb" else 2**page.bitspersample - 1
        if values.dtype == bool:
            values, white = values * np.uint8(255), 255
        if page.photometric == MIN_IS_WHITE:
            values = white - values
        if "GDAL_NODATA" in page.tags and values.dtype != np.uint8 and page.nodata:
            values = np.where(values == page.nodata, np.nan if values.dtype.kind == "f" else 0, values)
        return assembled(values, white if has_alpha else 0, page.tags.valueof("Orientation", 1), page.iccprofile)


def read_deep(image: Image.Image, file: IO[bytes] | None = None) -> Deep | None:
    """Return the values of an image that Pillow has opened, or None if it has only 8 bits."""
    if file and image.format == "PNG" and image.mode[0] != "I":
        file.seek(24)
        if file.read(1) == b"\x10":  # Pillow keeps only the high byte of a 16-bit colour.
            import imagecodecs

            file.seek(0)
            values = imagecodecs.png_decode(file.read())
            return assembled(values, 65535 * (values.shape[-1] != 3), orientation(image), image.info.get("icc_profile"))
    if image.mode[0] not in "IF":
        return None
    is_16_bit = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
    values = np.array(image, np.uint16 if is_16_bit else None)[..., None]
    if (clear := image.info.get("transparency")) is not None:
        values = np.concatenate([values, (values != clear).astype(values.dtype)], -1)
    return assembled(values, int(clear is not None), orientation(image), None)


def assembled(values: np.ndarray, opaque: float, turn: Any, profile: bytes | None) -> Deep:
    return Deep(
        np.flip(values.swapaxes(0, 1) if turn in (5, 6, 7, 8) else values, FLIPS.get(turn, ())), opaque, profile
    )


def frames_in(path: str) -> int:
    """Count the slices or times in a TIFF file, of which only the first is read."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
    if series.axes == "QYX":  # `read_tiff` takes the unnamed axis for channels.
        return 1
    return math.prod(length for axis, length in zip(series.axes, series.shape, strict=True) if axis not in "CSYX")
