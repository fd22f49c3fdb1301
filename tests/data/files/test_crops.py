"""Images that are decoded afresh in each epoch, as ImageNet's are."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import resflax
from resflax import UserError
from resflax.data.boxes import BOX_DRAWS, random_box
from resflax.data.files import undecoded
from resflax.data.files.crops import read_crop
from resflax.data.preparation import Preparation
from resflax.training import streaming
from resflax.training.batches import chunks
from tests.helpers import complete, interrupt, stripes_folder, task_for, tiny, untimed

pytestmark = pytest.mark.usefixtures("cache")
RULE = Preparation((32, 24, 3))
ON_THE_FLY = ("data.cache=False", "augment.resized_crop=0.7", "data.fit=imagenet", "data.image_size=8")


@pytest.mark.parametrize(
    ("name", "side", "options", "tolerance"),
    [
        ("baseline.jpg", 60, {}, 0.3),
        ("progressive.jpg", 60, {"progressive": True}, 0.3),
        ("large.jpg", 900, {}, 3),
        ("plain.png", 60, {}, 0),
    ],
)
def test_a_crop_is_what_pillow_makes_of_the_whole_picture(tmp_path, name, side, options, tolerance):
    blobs = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8))
    blobs.resize((side * 4 // 3, side), Image.Resampling.BICUBIC).save(path := tmp_path / name, **options)
    for seed in range(10):
        draws, whole = np.random.default_rng(seed).random(BOX_DRAWS), Image.open(path)
        (top, left), (height, width) = random_box(draws, np.array(whole.size[::-1], float), 0.08)
        expected = whole.resize((24, 32), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
        assert np.abs(read_crop(str(path), None, RULE, draws, 0.08) - np.asarray(expected, float)).mean() <= tolerance


def test_a_crop_is_upright_and_a_file_that_is_cut_short_is_named(tmp_path):
    exif, path = Image.Exif(), tmp_path / "turned.jpg"
    exif[274] = 6
    Image.linear_gradient("L").resize((50, 50)).convert("RGB").save(path, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)).resize((24, 32)), float)
    assert np.abs(read_crop(str(path), None, RULE, np.full(BOX_DRAWS, 0.5), 1.0) - upright).mean() < 2
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match=r"turned\.jpg: .*truncated"):
        read_crop(str(path), None, RULE, np.full(BOX_DRAWS, 0.1), 0.08)


def test_a_run_keeps_no_decoded_copy_and_resumes_within_an_epoch(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 4 * 16 * 8 * 8 * 3)
    config = tiny(f"data.source={stripes_folder(tmp_path / 'photos')}", *ON_THE_FLY)
    interrupt(config, tmp_path / "parts", 2, data=None)
    assert untimed(complete(config, tmp_path / "parts", None)) == untimed(complete(config, tmp_path / "whole", None))
    assert not (cache / "folders").exists()
    assert resflax.load(tmp_path / "whole").preparation.resize["to"] == [9, 9]


def test_crops_are_new_each_epoch_and_a_process_reads_only_what_it_needs(tmp_path, monkeypatch):
    root, read, crop = stripes_folder(tmp_path / "photos"), [], undecoded.Undecoded.crop
    monkeypatch.setattr(undecoded.Undecoded, "crop", lambda *args: read.append(args[1]) or crop(*args))
    one, two = (task_for(tiny(f"data.source={root}", *ON_THE_FLY), None, devices) for devices in (1, 2))

    def epoch(task, number, done=0):
        read.clear()
        ((chunk, _),) = chunks(task, number, 6 * number + done)
        return np.asarray(chunk.images).reshape(96, -1)[np.argsort(chunk.order.ravel())], chunk

    (first, _), (second, _), (shared, chunk) = epoch(one, 0), epoch(one, 1), epoch(two, 0)
    assert (first != second).any(axis=1).mean() > 0.9
    np.testing.assert_array_equal(shared, first)
    assert [shard.data.shape[:2] for shard in chunk.images.addressable_shards] == [(6, 8)] * 2
    epoch(one, 0, done=4)
    assert sorted(read) == sorted(chunk.order[4:].ravel().tolist())
    (root / "train/across/93.png").write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"across/93\.png: it is not an image"):
        epoch(one, 0)
