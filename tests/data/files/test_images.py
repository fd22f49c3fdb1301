"""Each file is made from one picture, and must read back as a viewer would show it."""

import os
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from resflax.data.files.images import UnreadableError, read_and_identify, read_image
from resflax.data.preparation import Preparation
from resflax.data.resizing import fit_array

RULE = Preparation((32, 48, 3))
COLOURS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [250, 250, 90]]], np.uint8)
PIXELS = COLOURS.repeat(16, axis=0).repeat(24, axis=1)
PICTURE = Image.fromarray(PIXELS)


def error(path, expected=PIXELS):
    return np.abs(read_image(str(path), RULE).astype(int) - expected).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize("ending", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation, ending):
    undone = PICTURE.copy()
    undone.info["exif"] = exif({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
    ImageOps.exif_transpose(undone).save(tmp_path / f"a.{ending}", exif=exif(orientation))
    assert error(tmp_path / f"a.{ending}") < 8


@pytest.mark.parametrize(
    ("mode", "format_", "tolerance"),
    [
        *(("RGB", name, 0) for name in ("PNG", "BMP", "TIFF", "PPM", "JPEG2000", "GIF")),
        *(("RGB", name, 8) for name in ("JPEG", "WEBP", "AVIF")),
        ("RGBA", "PNG", 0),
        ("CMYK", "TIFF", 0),
        ("CMYK", "JPEG", 8),
    ],
)
def test_the_content_decides_and_not_the_ending(tmp_path, mode, format_, tolerance):
    PICTURE.convert(mode).save(tmp_path / "a.JPG", format_)
    assert error(tmp_path / "a.JPG") <= tolerance


def test_heic_is_turned_once(tmp_path):
    heic = pillow_heif.from_pillow(PICTURE.transpose(Image.Transpose.ROTATE_90))
    heic.save(tmp_path / "a.HEIC", exif=exif(6).tobytes(), quality=95)
    assert error(tmp_path / "a.HEIC") < 8


@pytest.mark.parametrize(
    ("ending", "scale"),
    [("png", np.uint16(257)), ("pgm", np.uint16(257)), ("tif", np.uint16(257)), ("tif", np.float32(1 / 255))],
)
def test_deep_greys_are_scaled_and_not_clipped(tmp_path, ending, scale):
    Image.fromarray(PIXELS[..., 0] * scale).save(tmp_path / f"a.{ending}")
    assert error(tmp_path / f"a.{ending}", PIXELS[..., :1]) == 0


@pytest.mark.parametrize("ending", ["png", "gif"])
@pytest.mark.parametrize("palette", [False, True])
def test_what_is_transparent_is_white(tmp_path, ending, palette):
    alpha = np.where(PIXELS[..., :1] == 200, 0, 255).astype(np.uint8)
    picture = Image.fromarray(np.concatenate([PIXELS, alpha], -1))
    if palette:
        picture = PICTURE.quantize()
        picture.info["transparency"] = picture.getpixel((0, 0))
    picture.save(tmp_path / f"a.{ending}")
    assert error(tmp_path / f"a.{ending}", np.where(alpha, PIXELS, 255)) == 0


@pytest.mark.parametrize(
    ("levels", "options", "expected"),
    [
        (np.array([0, 100, 255], np.int32), {"format": "TIFF"}, [0, 100, 255]),
        (np.array([0, 0.02, 0.1], np.float32), {"format": "TIFF"}, [0, 5, 26]),
        (np.array([-0.1, 0.2, 1.02], np.float32), {"format": "TIFF"}, [0, 51, 255]),
        (np.array([0, 257, 514], np.uint16), {"format": "PNG", "transparency": 257}, [0, 255, 2]),
    ],
)
def test_unusual_greys(tmp_path, levels, options, expected):
    Image.fromarray(levels[None]).save(tmp_path / "a", **options)
    assert read_image(str(tmp_path / "a"), Preparation((1, 3, 1))).ravel().tolist() == expected


def test_a_colour_profile_is_applied_and_a_broken_one_is_not(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    for pixels, profile in [(PIXELS[..., ::-1], swapped), (PIXELS, srgb), (PIXELS, b"junk")]:
        Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=profile)
        assert error(tmp_path / "a.png") < 1


@pytest.mark.parametrize(("fit", "margin", "rows"), [("stretch", 12, 32), ("pad", 12, 16), ("crop", 0, 32)])
def test_each_fit_and_that_a_file_agrees_with_its_array(tmp_path, fit, margin, rows):
    wide = np.pad(np.full((32, 48, 3), 255, np.uint8), ((0, 0), (24, 24), (0, 0)))
    Image.fromarray(wide).save(tmp_path / "a.png")
    found = read_image(str(tmp_path / "a.png"), RULE._replace(fit=fit))[..., 0]
    assert ((found[16] < 64).sum(), (found[:, 24] > 192).sum()) == (2 * margin, rows)
    for rule in [Preparation((9, 9, 3), fit), Preparation((40, 17, 1), fit)]:
        np.testing.assert_array_equal(read_image(str(tmp_path / "a.png"), rule), fit_array(wide, rule))


@pytest.mark.parametrize("size", [(48, 32), (1500, 1000)])
def test_copies_share_a_digest_at_any_shape(tmp_path, size):
    picture, names = PICTURE.resize(size), ["a.jpg", "tagged.jpg", "other.jpg"]
    picture.save(tmp_path / "a.jpg")
    picture.save(tmp_path / "tagged.jpg", "MPO", exif=exif(1), save_all=True, append_images=[PICTURE])
    ImageOps.mirror(picture).save(tmp_path / "other.jpg")
    small, large = (
        [read_and_identify(str(tmp_path / name), Preparation((side, side, 3))).digest for name in names]
        for side in (8, 600)
    )
    assert small == large
    assert small[0] == small[1] != small[2]
    assert error(tmp_path / "a.jpg") < 8


def png_header(width, height):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (png_header(20_000, 20_000), "truncated"),
        (png_header(25_000, 25_000), "more than 500,000,000 pixels"),
        (png_header(10**6, 10**6), "more than 500,000,000 pixels"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UnreadableError, match=f"a.png: .*{cause}"):
        read_image(str(tmp_path / "a.png"), RULE)


def test_half_a_jpeg_and_a_pipe_are_refused(tmp_path):
    PICTURE.resize((300, 200)).save(tmp_path / "a.jpg")
    os.truncate(tmp_path / "a.jpg", (tmp_path / "a.jpg").stat().st_size - 200)
    os.mkfifo(tmp_path / "b.jpg")
    for name, cause in [("a.jpg", "truncated"), ("b.jpg", "not a regular file")]:
        with pytest.raises(UnreadableError, match=cause):
            read_image(str(tmp_path / name), RULE)
