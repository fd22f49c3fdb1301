"""From an image file to a network's input. Training, `evaluate` and `predict` all take this one path."""

import contextlib
import functools
import hashlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from resflax.data.dataset import Shape
from resflax.data.pixels import as_bytes
from resflax.errors import UserError, first_line

MAX_PIXELS = 500_000_000
"""Phones reach 200 million, and cameras that shift their sensor 400."""
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
"""Whatever its name says, a file goes to no other decoder. Pillow would hand some formats to outside programs."""
MODES = {1: "L", 3: "RGB"}
SMALLEST_DRAFT = 336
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
        # A large JPEG is never decoded in full, so its compressed pixels stand for it. They follow the header.
        is_large_jpeg, pixels_at = (
            image.format in ("JPEG", "MPO") and min(image.size) >= 2 * SMALLEST_DRAFT,
            file.tell(),
        )
        viewed = as_viewed(image, shape)
        if is_large_jpeg:
            file.seek(pixels_at)
            start = file.read(2**16)  # SHA-256 of it all would add a tenth to the time.
            content = f"{orientation(image)} {zlib.crc32(file.read())} {file.tell() - pixels_at}".encode() + start
        else:
            content = f"{viewed.size}".encode() + viewed.tobytes()
        return fit(viewed, shape), int.from_bytes(hashlib.sha256(content).digest()[:8])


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
    if image.mode.startswith("I"):  # `convert` would clip 16 bits, and not scale them.
        image = Image.fromarray(((np.asarray(image).clip(0, 65535).astype(np.uint32) + 128) // 257).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(as_bytes(np.asarray(image)[None, ..., None], "it")[0, ..., 0])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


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
