"""Random resized crops from image files, decoding as little of each as will serve."""

import math
from typing import IO

import numpy as np
from PIL import Image

from resflax.data.boxes import random_box
from resflax.data.files.deep import Deep
from resflax.data.files.images import JPEG_MARKER, as_viewed, is_jpeg, opened
from resflax.data.files.viewing import flattened, orientation
from resflax.data.preparation import MODES, Preparation

BILINEAR = Image.Resampling.BILINEAR
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


def read_crop(path: str, content: bytes | None, rule: Preparation, draws: np.ndarray, least_area: float) -> np.ndarray:
    """Cut the box that `draws` choose out of an image, and scale it to the rule's shape."""

    def box_within(width: int, height: int) -> Box:
        corner, size = random_box(draws, np.array([height, width], float), least_area)
        (top, left), (bottom, right) = corner.tolist(), (corner + size).tolist()
        return left, top, min(right, width), min(bottom, height)

    (height, width, channels), size = rule.shape, rule.shape[1::-1]
    with opened(path, rule.version, content) as (image, file):
        if not isinstance(image, Deep) and is_jpeg(image):
            # Boxes are drawn alike in every direction, so only the small result need be turned upright.
            small = jpeg_crop(image, file, box_within(*image.size), size[:: -1 if orientation(image) > 4 else 1])
            small.info = image.info
            viewed: Image.Image | np.ndarray = flattened(small, rule)
        else:
            viewed, _ = as_viewed(image, rule)
            if isinstance(viewed, np.ndarray):  # Its channels are not colours.
                box = box_within(*viewed.shape[1::-1])
                planes = (
                    Image.fromarray(plane).resize((width, height), BILINEAR, box) for plane in viewed.transpose(2, 0, 1)
                )
                return np.stack([*map(np.asarray, planes)], axis=-1)
            viewed = viewed.resize((width, height), BILINEAR, box_within(*viewed.size))
        assert isinstance(viewed, Image.Image)
        return np.asarray(viewed if channels == 3 else viewed.convert(MODES[channels])).reshape(rule.shape)


def jpeg_crop(image: Image.Image, file: IO[bytes], box: Box, size: tuple[int, ...]) -> Image.Image:
    """Decode at a half, a quarter or an eighth of the size if the box is that large, and otherwise only down to it."""
    left, top, right, bottom = box
    excess, wanted = min((right - left) / size[0], (bottom - top) / size[1]), (size[0], size[1])
    if (
        excess < 2
        and image.mode == "RGB"
        and (pixels := upper_rows(file, min(math.ceil(bottom) + 2, image.height))) is not None
    ):
        # Pillow keeps four bytes for each pixel, so it takes these with no copy.
        return Image.frombuffer("RGBX", pixels.shape[1::-1], pixels, "raw", "RGBX", 0, 1).resize(wanted, BILINEAR, box)
    whole_width = image.width
    drafted = image.draft(None, (math.ceil(image.width / max(excess, 1)), math.ceil(image.height / max(excess, 1))))
    scale = drafted[1][2] / whole_width if drafted else 1
    return image.resize(wanted, BILINEAR, (left * scale, top * scale, right * scale, bottom * scale))


def upper_rows(file: IO[bytes], rows: int) -> np.ndarray | None:
    """Decode a JPEG's first `rows`, by saying in its header that it has no more. Return None for any other layout."""
    import imagecodecs

    file.seek(0)
    content, at = bytearray(file.read()), 2
    if not content.endswith(b"\xff\xd9"):  # It may be cut short, which only Pillow would report.
        return None
    while (segment := JPEG_MARKER.search(content, at)) and segment[0] != b"\xff\xda":
        if segment[0] == b"\xff\xc0":  # A baseline frame, which runs from top to bottom.
            content[segment.end() + 3 : segment.end() + 5] = rows.to_bytes(2)
            return imagecodecs.jpeg8_decode(content, outcolorspace="RGBA")
        at = segment.end() + int.from_bytes(content[segment.end() : segment.end() + 2])
    return None
