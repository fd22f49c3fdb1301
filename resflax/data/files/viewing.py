"""Makes an image look as it does in a viewer."""

import contextlib
import functools
import io

import numpy as np
from PIL import ExifTags, Image, ImageCms

from resflax.data.preparation import Preparation

GROUNDS = (255, 0, 128)
"""White, black and grey, in order of preference."""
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


def orientation(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # A viewer ignores EXIF that it cannot parse.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def flattened(image: Image.Image, rule: Preparation) -> Image.Image:
    """Return a loaded image in 8-bit sRGB, upright, and on the rule's ground where it is transparent."""
    turn, profile = UPRIGHT.get(orientation(image)), image.info.get("icc_profile")
    if image.mode[0] in "IF":
        image = by_brightest_pixel(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, (ground_for(image, rule),) * 3), image)
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def ground_for(image: Image.Image, rule: Preparation) -> int:
    """Return the set's ground or, for an RGBA image that would vanish against that, the one that shows it best."""
    shares = hidden_shares(image) if rule.version > 1 else None
    return GROUNDS[np.argmin(shares)] if shares and shares[GROUNDS.index(rule.ground)] > 0.9 else rule.ground


def hidden_shares(image: Image.Image) -> list[float] | None:
    """Return the share of what is drawn in an RGBA image that each of `GROUNDS` would hide, or None if it is opaque."""
    if image.getchannel("A").getextrema() in ((255, 255), (0, 0)):
        return None
    pixels = np.asarray(image.resize(np.minimum(image.size, 256).tolist(), Image.Resampling.NEAREST), np.int32)
    colours, alpha = pixels[..., :3], pixels[..., 3]
    return [float(alpha[np.abs(colours - ground).max(axis=-1) < 32].sum() / (alpha.sum() or 1)) for ground in GROUNDS]


def by_brightest_pixel(image: Image.Image) -> Image.Image:
    """Scale a deep grey image as version 1 of `Preparation` does. Later versions never pass one here."""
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
    """Return the transform to sRGB, or None if the profile is sRGB or unusable, which a viewer treats alike."""
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(source).startswith("sRGB"):
            # Without its cache of the last pixel, threads can share a transform.
            return ImageCms.buildTransform(
                source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None
