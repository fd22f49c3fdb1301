"""From an image file to a network's input. Training, `evaluate` and `predict` all take this one path."""

import contextlib
import functools
import hashlib
import io
import re
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from resflax.data.files.deep import Deep, is_tiff, read_deep, read_tiff
from resflax.data.files.stored import BLANK, BY_RULE, FLATTENED
from resflax.data.files.viewing import flattened, orientation
from resflax.data.levels import Loss, extremes, range_for, to_bytes
from resflax.data.near_copies import thumbnail
from resflax.data.preparation import MODES, SMALLEST_DRAFT, Preparation
from resflax.data.resizing import fit, fit_array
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


class FlattenedError(ValueError):
    """Bringing an image to 8 bits has erased what it showed."""


class Decoded(NamedTuple):
    pixels: np.ndarray
    thumbnail: np.ndarray
    digest: int
    """A 64-bit hash that copies of the image share, whatever their names and metadata."""
    traits: int


def read_image(path: str, rule: Preparation, content: bytes | None = None) -> np.ndarray:
    with opened(path, rule.version, content) as (image, _):
        return prepare(image, rule)


def prepare(image: Image.Image | Deep, rule: Preparation) -> np.ndarray:
    """Bring an image to the network's input, and refuse one whose detail that would erase."""
    viewed, loss = as_viewed(image, rule)
    if isinstance(image, Deep) and loss == Loss.DETAIL:
        values, _ = image.split(rule.shape[-1])
        (low, high), (black, white) = ends_of(extremes(values)), ends_of(range_for(values, rule))
        raise FlattenedError(
            f"its values of {low:.6g} to {high:.6g} come out flat in the model's range of {black:.6g} to {white:.6g}"
        )
    return resized(viewed, rule)


def ends_of(each_channel: Any) -> tuple[float, float]:
    return np.nanmin(each_channel[0]), np.nanmax(each_channel[1])


def read_and_identify(path: str, rule: Preparation) -> Decoded:
    with opened(path, rule.version) as (image, file):
        height, width = size_of_opened(image)
        is_large_jpeg = not isinstance(image, Deep) and is_jpeg(image) and min(image.size) >= 2 * SMALLEST_DRAFT
        viewed, loss = as_viewed(image, rule)
        # What is hashed must not depend on the rule, or a new file could move every other to another split.
        hidden = hidden_content(image) if rule.version > 1 else None
        if hidden is not None:
            heading, content = f"{hidden.shape} {hidden.dtype}", hidden.tobytes()
        elif is_large_jpeg:  # It is never decoded in full, so its compressed pixels stand for it.
            assert not isinstance(image, Deep)
            scan = first_scan(file)  # SHA-256 of it all would add a twentieth to the time.
            heading, content = f"{orientation(image)} {len(scan)} {zlib.crc32(scan)}", bytes(scan[: 2**16])
        else:
            heading, content = f"{viewed.size}", viewed.tobytes()
        digest = hashlib.sha256(heading.encode())
        digest.update(content)
        is_reshaped = height * rule.shape[1] != width * rule.shape[0] and rule.fit != "crop"
        traits = {Loss.NOISE: BLANK, Loss.DETAIL: FLATTENED}.get(loss, 0)
        if is_reshaped or hidden is not None:
            traits |= BY_RULE
        return Decoded(resized(viewed, rule), thumbnail(viewed), int.from_bytes(digest.digest()[:8]), traits)


def hidden_content(image: Image.Image | Deep) -> np.ndarray | None:
    """Return all the values of a deep or transparent image, and None for one that holds only what a viewer shows."""
    if isinstance(image, Deep):
        return image.values
    pixels = np.asarray(image.convert("RGBA")) if image.has_transparency_data else None
    return pixels if pixels is not None and pixels[..., 3].min() < 255 else None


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
    """Judge a file by its content. One that only starts as an image does counts too, and will be named as damaged."""
    with contextlib.suppress(OSError, UnreadableError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                if (start := file.read(4)).startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8")) or is_tiff(start):
                    return True
            with opened(path, version=1):
                return True
    return False


def size_of_opened(image: Image.Image | Deep) -> tuple[int, ...]:
    """Return an image's height and width once it is upright, without decoding it."""
    if isinstance(image, Deep):
        return image.values.shape[:2]
    return image.size if "exif" in image.info and orientation(image) > 4 else image.size[::-1]


@contextlib.contextmanager
def opened(path: str, version: int = 2, content: bytes | None = None) -> Iterator[tuple[Image.Image | Deep, IO[bytes]]]:
    """Open an image for this `version` of `Preparation`. Any failure within becomes an `UnreadableError`.

    With `content`, which is the file's bytes, `path` only names it.
    """
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        if content is None and not Path(path).is_file() and Path(path).exists():  # Opening a pipe would wait for ever.
            raise ValueError("it is not a regular file")
        with Path(path).open("rb") if content is None else io.BytesIO(content) as file:
            start = file.read(8)
            if version > 1 and is_tiff(start) and (deep := read_tiff(file, MAX_PIXELS)):
                yield deep, file
                return
            with Image.open(file, formats=(*FORMATS, heif()) if start[4:] == b"ftyp" else FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(too_large)
                is_huge = image.width * image.height > HUGE and not is_jpeg(image)
                with ONE_HUGE if is_huge else contextlib.nullcontext():
                    yield (read_deep(image, file) if version > 1 else None) or image, file
    except Image.UnidentifiedImageError as error:
        cause = "it is not an image in a known format" if start else "it is empty"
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


def as_viewed(image: Image.Image | Deep, rule: Preparation) -> tuple[Image.Image | np.ndarray, Loss]:
    """Return an image in 8 bits, as an RGB picture or, if its channels are not colours, as an HWC array."""
    if not isinstance(image, Deep):
        image.draft(None, (rule.draft_side,) * 2)
        image.load()
        return flattened(image, rule), Loss.NONE
    values, alpha = image.split(rule.shape[-1])
    pixels, loss = to_bytes(values, rule)
    if (channels := pixels.shape[-1]) not in MODES:
        if channels != rule.shape[-1]:
            raise ValueError(f"it has {channels} channels, and the model takes {rule.shape[-1]}")
        return pixels, loss
    pixels = pixels if alpha is None else np.concatenate([pixels, alpha], -1)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    picture.info["icc_profile"] = image.profile
    return flattened(picture, rule), loss


def resized(viewed: Image.Image | np.ndarray, rule: Preparation) -> np.ndarray:
    return fit_array(viewed, rule) if isinstance(viewed, np.ndarray) else fit(viewed, rule)
