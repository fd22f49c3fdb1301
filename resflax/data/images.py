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
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from resflax.data.dataset import Shape
from resflax.errors import UserError, first_line

MAX_PIXELS = 500_000_000
"""Phones reach 200 million, and cameras that shift their sensor 400."""
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
"""Whatever its name says, a file goes to no other decoder. Pillow would hand some formats to outside programs."""
MODES = {1: "L", 3: "RGB"}
SMALLEST_DRAFT = 336
JPEG_MARKER, JPEG_END = re.compile(rb"\xff[^\x00\xff]"), re.compile(rb"\xff\xd9")
HUGE, ONE_HUGE = 50_000_000, threading.Lock()
"""Decoding can take ten bytes a pixel, so images with more pixels than this take turns."""
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. `ImageOps.exif_transpose` also rewrites the other tags, and fails on some cameras' own."""

if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)  # Its own limit refuses a phone's largest photos.


class UnreadableError(UserError):
    """The message is the file's path and what is wrong with it."""


def require_file_channels(shape: Shape) -> None:
    if shape[-1] not in MODES:
        raise UserError(f"The model takes {shape[-1]} channels, and image files give 1 or 3. Give it arrays.")


def read_image(path: str, shape: Shape) -> np.ndarray:
    with opened(path) as (image, _):
        return fit(as_viewed(image, shape), shape)


def read_and_identify(path: str, shape: Shape) -> tuple[np.ndarray, int]:
    """Also returns a 64-bit hash that copies of the image share, whatever their names and metadata, at any `shape`."""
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
    """An MPO is a JPEG with more pictures after it, as phones add previews and gain maps."""
    return image.format in ("JPEG", "MPO")


def first_scan(file: IO[bytes]) -> memoryview:
    """A JPEG's compressed pixels, without the metadata before them or whatever follows the first picture."""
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
    """The width and height, from the header alone. None for a file that is not an image."""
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


def draft_side(shape: Shape) -> int:
    """A JPEG is decoded at a half, a quarter or an eighth of its size, as long as both sides stay above this."""
    return max(SMALLEST_DRAFT, 3 * max(shape[:2]) // 2)


def preprocessing(shape: Shape) -> dict[str, str]:
    """For an exported file's metadata: what a program must do to an image before the network sees it."""
    return {
        "resize": (
            "Turn the image upright by its EXIF tag, in sRGB and on white where it is transparent. Scale it with"
            f" antialiased bicubic filtering until it just covers a height of {shape[0]} and a width of {shape[1]}, and"
            " keep the centre, as Pillow's ImageOps.fit does. Pass NHWC bytes: the network normalises them."
        ),
        "mode": MODES.get(shape[-1], ""),
        "jpeg_draft": str(draft_side(shape)),
    }


def orientation(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # A viewer ignores EXIF that it cannot parse.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def as_viewed(image: Image.Image, shape: Shape) -> Image.Image:
    """The first frame in 8-bit sRGB, upright, and on white where it is transparent."""
    image.draft(None, (draft_side(shape),) * 2)
    image.load()
    return flattened(image)


def flattened(image: Image.Image) -> Image.Image:
    turn, profile = UPRIGHT.get(orientation(image)), image.info.get("icc_profile")
    if image.mode[0] in "IF":
        image = to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def to_eight_bits(image: Image.Image) -> Image.Image:
    """For a deep grey image, which `convert` would clip. Only 16-bit files say what white is, so others go by range."""
    levels = np.array(image, np.float32)
    top = float(np.nanmax(levels))
    if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
        white = 65535.0
    else:
        white = 1 if image.mode == "F" and top < 2 else 255 if top < 2**8 + 2**4 else 65535 if top < 2**16 else top
    levels[levels == image.info.get("transparency", np.nan)] = white
    return Image.fromarray(np.rint(np.nan_to_num(levels * (255 / white)).clip(0, 255)).astype(np.uint8))


@functools.lru_cache(16)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the colours are sRGB already, or if the profile is unusable, which a viewer takes to mean the same."""
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(source).startswith("sRGB"):
            # Without its cache of the last pixel, threads can share a transform.
            return ImageCms.buildTransform(
                source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None


def fit(image: Image.Image, shape: Shape) -> np.ndarray:
    """Scale the image until it just covers `shape`, and keep the centre."""
    height, width, channels = shape
    image = image if image.mode == MODES[channels] else image.convert(MODES[channels])
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)).reshape(shape)


def fit_array(image: np.ndarray, shape: Shape) -> np.ndarray:
    """`fit` for an HWC array of bytes."""
    channels = image.shape[-1]
    if image.shape == shape:
        return image
    if channels == shape[-1] and channels not in MODES:
        return np.concatenate([fit_array(plane, (*shape[:2], 1)) for plane in np.split(image, channels, -1)], -1)
    if channels not in (*MODES, 4) or shape[-1] not in MODES:
        raise UserError(f"The images have {channels} channels, and the model takes {shape[-1]}.")
    picture = Image.fromarray(image[..., 0] if channels == 1 else image)
    return fit(flattened(picture) if channels == 4 else picture, shape)
