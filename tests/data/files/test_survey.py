"""One rule for a whole set, which keeps what the files show: their frame, range, channels and transparency."""

import json

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

import resflax
from resflax.data.files.images import UnreadableError, read_image
from resflax.data.preparation import Preparation
from resflax.data.sources import load_dataset
from resflax.main import main
from tests.helpers import complete, configured, tiny

pytestmark = pytest.mark.usefixtures("cache")


def spotted(label, seed):
    """Levels from 0 to 1, with a bright square in class 1."""
    levels = np.random.default_rng([label, seed]).random((16, 16)) * 0.3
    levels[seed % 9 : seed % 9 + 6, seed % 7 : seed % 7 + 6] += 0.7 * label
    return levels


def tiff(convert, **options):
    return lambda path, levels: tifffile.imwrite(path, convert(levels), **options)


def picture(convert):
    return lambda path, levels: Image.fromarray(convert(levels)).save(path, "PNG")


def png_16(convert):
    return lambda path, levels: path.write_bytes(
        imagecodecs.png_encode(np.ascontiguousarray(convert(levels), np.uint16))
    )


def last_of(count, levels):
    """The other bands are noise, in units a thousand times as large."""
    return np.dstack([np.random.default_rng(0).random((16, 16, count - 1)) * 1000, levels])


def drawn(colour):
    return picture(lambda x: np.uint8(np.dstack([np.full((16, 16, 3), colour), 255 * x])))


KINDS = {
    "counts": tiff(lambda x: np.uint16(130 + 240 * x), compression="lzw"),
    "kelvin": tiff(lambda x: np.float32(290 + 20 * x)),
    "decibels": tiff(lambda x: -25 + 20 * x),
    "signed": tiff(lambda x: np.int16(-1000 + 500 * x)),
    "gaps": tiff(lambda x: np.float32(np.where(x < 0.02, -9999, np.where(x < 0.04, np.nan, 5 + x)))),
    "float colour": tiff(lambda x: np.float32(np.dstack([40 * x] * 3)), photometric="rgb"),
    "12 bits in a grey PNG": picture(lambda x: np.uint16(4095 * x)),
    "12 bits in a colour PNG": png_16(lambda x: np.dstack([4095 * x] * 3)),
    "13 bands": tiff(lambda x: np.float32(last_of(13, x)), photometric="minisblack", planarconfig="contig"),
    "4 planes": tiff(lambda x: np.float32(last_of(4, x)).transpose(2, 0, 1), photometric="minisblack", planarconfig=2),
    "infrared marked as alpha": tiff(lambda x: np.uint16(4095 * np.dstack([x] * 4)), photometric="rgb"),
    "the same in 8 bits": tiff(lambda x: np.uint8(255 * np.dstack([x] * 4)), photometric="rgb"),
    "ImageJ": tiff(lambda x: np.uint8(255 * np.stack([[0 * x, x]] * 2)), imagej=True, metadata={"axes": "ZCYX"}),
    "white on nothing": drawn(255),
    "deep white on nothing": png_16(lambda x: 65535 * np.dstack([np.ones((16, 16, 3)), x])),
}


def fill(root, write, count=20):
    for label, seed in np.ndindex(2, count):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        write(root / f"{label}/{seed}.tif", spotted(label, seed))
    return root


def load(root, *overrides):
    return load_dataset(configured(None, f"data.source={root}", *overrides).data)


def originals(images):
    return np.stack([spotted(*map(int, path.removesuffix(".tif").split("/"))) for path in images.paths])


@pytest.mark.parametrize("kind", KINDS)
def test_the_levels_come_out_as_they_would_from_8_bits(tmp_path, kind):
    data = load(fill(tmp_path / "set", KINDS[kind]))
    images = data.train.images
    assert np.abs(images[:][..., -1] - 255 * originals(images)).mean() < (12 if kind == "gaps" else 3)
    np.testing.assert_array_equal(read_image(f"{tmp_path}/set/{images.paths[0]}", data.preparation), images[0])


def test_hot_pixels_and_one_wild_image_do_not_move_the_range(tmp_path):
    root = fill(tmp_path / "set", KINDS["kelvin"])
    before = load(root)
    for path in root.glob("*/*"):
        values = tifffile.imread(path)
        values[15, 15] = 1e6
        tifffile.imwrite(path, values)
    tifffile.imwrite(root / "0/wild.tif", np.float32(1e5 * spotted(1, 99)))
    np.testing.assert_allclose(load(root).preparation.ranges["float"], before.preparation.ranges["float"], atol=0.1)


def test_rare_small_spots_set_the_range(tmp_path):
    def stars(levels):
        sky = np.kron(1000 + 20 * levels, np.ones((16, 16)))
        sky[40:42, 50:52] = 21_000
        return np.uint16(sky)

    assert load(fill(tmp_path / "set", tiff(stars), 5)).preparation.ranges["integer"][1] == [21_000]


def test_a_stack_of_slices_is_named(tmp_path):
    stack = tiff(lambda x: np.uint16([999 * x] * 7), imagej=True, metadata={"axes": "ZYX"})
    assert any("7 slices" in note for note in load(fill(tmp_path / "set", stack)).notes)


def test_a_kind_of_file_that_training_lacked_is_read_right_or_named(tmp_path):
    path, rule = tmp_path / "a.tif", Preparation((16, 16, 1), ranges={"integer": [[-1000], [1000]]})
    tifffile.imwrite(path, np.float32(2000 * spotted(1, 0) - 1000))
    np.testing.assert_allclose(read_image(str(path), rule)[..., 0], 255 * spotted(1, 0), atol=0.51)
    tifffile.imwrite(path, np.uint16(4095 * spotted(1, 0)))
    with pytest.raises(UnreadableError, match="come out flat"):
        read_image(str(path), Preparation((16, 16, 1)))


def test_the_test_folder_has_no_say_in_the_rule(tmp_path):
    fill(tmp_path / "set/train", KINDS["kelvin"])
    fill(tmp_path / "set/test", tiff(lambda x: np.float32(280 + 40 * x)))
    np.testing.assert_allclose(load(tmp_path / "set").preparation.ranges["float"], [[290], [310]], atol=0.3)


def test_with_no_range_from_training_one_pixel_changes_no_other(tmp_path):
    ramp, found = np.tile(np.linspace(0, 250, 32, dtype=np.float32), (32, 1)), []
    for ramp[0, 0] in (0, 300, 1e9):
        tifffile.imwrite(tmp_path / "a.tif", ramp)
        found.append(read_image(str(tmp_path / "a.tif"), Preparation((32, 32, 1)))[1:, :, 0])
    np.testing.assert_array_equal(found, [np.rint(ramp[1:])] * 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_white_is_zero_at_any_depth(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), dtype), photometric="miniswhite")
    assert read_image(str(tmp_path / "a.tif"), Preparation((8, 8, 3))).min() == 255


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_deep_image_is_turned_upright_as_a_plain_one_is(tmp_path, turn):
    values, rule, found = np.uint8(255 * spotted(1, 3)), Preparation((16, 16, 1)), []
    for array in (values, values * np.uint16(257)):
        tifffile.imwrite(tmp_path / "a.tif", array, extratags=[(274, "H", 1, turn)])
        found.append(read_image(str(tmp_path / "a.tif"), rule))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("colour", [0, 128, 255])
@pytest.mark.parametrize("ground", [0, 128, 255])
def test_no_ground_erases_what_is_drawn(tmp_path, colour, ground):
    drawn(colour)(tmp_path / "a.png", spotted(1, 0))
    assert np.ptp(read_image(str(tmp_path / "a.png"), Preparation((16, 16, 3), ground=ground))) > 100


@pytest.mark.parametrize(
    ("sizes", "override", "shape"),
    [
        ([(320, 180)], "seed=0", (48, 88)),
        ([(300, 200), (200, 300)], "seed=0", (64, 64)),
        ([(40, 20)], "seed=0", (20, 40)),
        ([(320, 180)], "data.image_size=10,30", (10, 30)),
    ],
)
def test_the_shape_follows_the_set_and_keeps_the_edges(tmp_path, sizes, override, shape):
    for label, seed in np.ndindex(2, 6):
        width, height = sizes[seed % len(sizes)]
        frame = np.random.default_rng([label, seed]).integers(100, size=(height, width), dtype=np.uint8)
        frame[:, : width // 8] = 255 * label
        (tmp_path / f"set/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(tmp_path / f"set/{label}/{seed}.png")
    images, labels = load(tmp_path / "set", override).train
    assert images.shape[1:] == (*shape, 3)
    np.testing.assert_array_equal(images[:][:, 0, 0, 0], 255 * labels)


def test_a_set_that_one_range_flattens_is_refused_with_a_remedy_that_works(tmp_path):
    offsets = iter(range(0, 10**6, 1000))
    root = fill(tmp_path / "set", tiff(lambda x: np.float32(next(offsets) + x)))
    with pytest.raises(resflax.UserError, match=r"flattens 40 of its images.*data\.range=each"):
        load(root)
    assert load(root, "data.range=each").train.images[:].std(axis=(1, 2, 3)).min() > 40


def test_dark_frames_are_no_error(tmp_path):
    root = fill(tmp_path / "set", tiff(lambda x: np.uint16(65535 * x)))
    for seed in range(8):
        tifffile.imwrite(root / f"0/dark{seed}.tif", np.uint16(20 * seed * spotted(0, 50 + seed)))
    data = load(root)
    assert not any("detail" in note for note in data.notes)
    assert read_image(str(root / "0/dark7.tif"), data.preparation).max() == 0
    KINDS["counts"](tmp_path / "dim.tif", spotted(1, 0))
    with pytest.raises(UnreadableError, match="come out flat"):
        read_image(str(tmp_path / "dim.tif"), data.preparation)


@pytest.mark.parametrize("kind", ["kelvin", "13 bands"])
def test_every_command_uses_the_rule_that_trained(tmp_path, kind, capsys):
    root, run = fill(tmp_path / "set", KINDS[kind], 40), tmp_path / "run"
    assert complete(tiny(f"data.source={root}", "train.epochs=8"), run, data=None).summary["test_accuracy"] > 0.9
    # By themselves, the images of class 0 would get a range that made them look like no image in training.
    (tmp_path / "other").mkdir()
    (tmp_path / "other/0").symlink_to(root / "0")
    capsys.readouterr()
    assert main(["evaluate", f"--workdir={run}", f"--data={tmp_path}/other", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.9

    classifier, file = resflax.load(run), root / "1/0.tif"
    for name in ("a.safetensors", "a.onnx"):
        classifier.export(tmp_path / name)
    for found in (classifier.logits(tifffile.imread(file)), resflax.load(tmp_path / "a.safetensors").logits(file)):
        np.testing.assert_array_equal(found, classifier.logits(file))
    about = onnxruntime.InferenceSession(tmp_path / "a.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["preparation"])["ranges"] == classifier.preparation.ranges
    assert "jpeg_draft" not in about

    KINDS["decibels"](tmp_path / "unlike.tif", spotted(1, 0))
    assert main(["predict", f"--workdir={run}", str(tmp_path / "unlike.tif"), str(file)]) == 2
    output = capsys.readouterr()
    assert "unlike.tif: it" in output.err
    assert output.out.splitlines()[1].startswith(f"{file},1,")
