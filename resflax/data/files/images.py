"""From an image file to a network's input. Training, `evaluate` and `predict` all take this one path."""

import contextlib
import functools
import hashlib
import re
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from resflax.data.dataset import Shape
from resflax.data.files.viewing import flattened, orientation
from resflax.data.resizing import SMALLEST_DRAFT, draft_side, fit
from resflax.errors import UserError, first_line

MAX_PIXELS = 500_000_000
"""Phones reach 200 million, and cameras that shift their sensor 400."""
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
"""Whatever its name says, a file goes to no other decoder. Pillow would hand some formats to outside programs."""
JPEG_MARKER, JPEG_END = re.compile(rb"\xff[^\x00\xff]"), re.compile(rb"\xff\xd9")
HUGE, ONE_HUGE = 50_000_000, threading.Lock()
"""Decoding can take ten bytes a pixel, so images with more pixels than this take turns."""

if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)  # Its own limit refuses a phone's largest photos.


class UnreadableError(UserError):
    """The message is the file's path and what is wrong with it."""


def read_image(path: str, shape: Shape) -> np.ndarray:
    with opened(path) as (image, _):
        return fit(as_viewed(image, shape), shape)


def read_and_identify(path: str, shape: Shape) -> tuple[np.ndarray, int]:
    """Return an image's pixels, and a 64-bit hash that its copies share whatever their names and metadata."""
    with opened(path) as (image, file):
        is_large_jpeg = is_jpeg(image) and min(image.size) >= 2 * SMALLEST_DRAFT
        viewed = as_viewed(image, shape)
        if is_large_jpeg:  # It is never decoded in full, so its compressed pixels stand for it.
            scan = first_scan(file)  # SHA-256 of it all would add a twentieth to the time.
            heading, content = f"{orientation(image)} {len(scan)} {zlib.crc32(scan)}", bytes(scan[: 2**16])
        else:
            heading, content = f"{viewed.size}", viewed.tobytes()
        digest = hashlib.sha256(heading.encode())
        digest.update(content)
        return fit(viewed, shape), int.from_bytes(digest.digest()[:8])


def is_jpeg(image: Image.Image) -> bool:
    """Return True for a JPEG, or an MPO, which is a JPEG with a phone's previews and gain maps after it."""
    return image.format in ("JPEG", "MPO")


def first_scan(file: IO[bytes]) -> memoryview:
    """Return a JPEG's compressed pixels, without the metadata before them or any later picture."""
    file.seek(0)
    content, at = file.read(), 2
    while (segment := JPEG_MARKER.search(content, at)) and segment[0] != b"\xff\xda":
        at = segment.end() + int.from_bytes(content[segment.end() : segment.end() + 2])
    end = JPEG_END.search(content, at)
    return memoryview(content)[at : end.start() if end else None]


def is_image(path: str) -> bool:
    """Judged by its content. A file that only starts as an image does is one too, and will be named as damaged."""
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8")) or size_of(path) is not None
    return False


def size_of(path: str) -> tuple[int, int] | None:
    """Read an image's width and height from its header. Return None for a file that is not an image."""
    with contextlib.suppress(UnreadableError), opened(path) as (image, _):
        return image.size[::-1] if "exif" in image.info and orientation(image) > 4 else image.size
    return None


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        if Path(path).exists() and not Path(path).is_file():  # Opening a pipe would wait for ever.
            raise ValueError("it is not a regular file")
        with Path(path).open("rb") as file:
            formats = (*FORMATS, heif()) if file.read(8)[4:] == b"ftyp" else FORMATS
            with Image.open(file, formats=formats) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(too_large)
                is_huge = image.width * image.height > HUGE and not is_jpeg(image)
                with ONE_HUGE if is_huge else contextlib.nullcontext():
                    yield image, file
    except Image.UnidentifiedImageError as error:
        cause = "it is not an image in a known format" if Path(path).stat().st_size else "it is empty"
        raise UnreadableError(f"{path}: {cause}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableError(f"{path}: {too_large}") from error
    except Exception as error:  # Each decoder has its own ways to fail.
        raise UnreadableError(f"{path}: {getattr(error, 'strerror', None) or first_line(error)}") from error


@functools.cache
def heif() -> str:
    """Load the HEIC decoder, which most runs never need."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"


def as_viewed(image: Image.Image, shape: Shape) -> Image.Image:
    image.draft(None, (draft_side(shape),) * 2)
    image.load()
    return flattened(image)
