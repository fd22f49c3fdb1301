import os
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from resflax import UserError
from resflax.data.files import store
from resflax.data.sources import load_dataset
from tests.helpers import configured, save_images

pytestmark = pytest.mark.usefixtures("cache")


def fill(root, seed=0, side=6, **counts):
    """So many images of noise for each class."""
    labels = np.repeat(range(len(counts)), [*counts.values()])
    images = np.random.default_rng(seed).integers(256, size=(len(labels), side, side, 3), dtype=np.uint8)
    return save_images(root, images, labels, [*counts], start=10_000 * seed)


def load(root, *overrides):
    return load_dataset(configured(None, f"data.source={root}", *overrides).data)


def files(split):
    return set(split.images.paths)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my photos"


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training", "VALID", "Testing"), ("training_set", "Validation", "test-data")]
)
def test_split_folders_match_their_classes_by_name(root, names):
    train, validation, test = (root / name for name in names)
    fill(train, ant=3, bee=3, café=2)
    fill(validation, 1, bee=1)
    fill(test, 2, **{unicodedata.normalize("NFD", "café"): 2})
    data = load(root)
    assert data.class_names == ("ant", "bee", "café")
    assert [sorted(split.labels) for split in data.splits().values()] == [[0, 0, 0, 1, 1, 1, 2, 2], [1], [2, 2]]
    assert data.notes == ()
    for images, _ in data.splits().values():
        np.testing.assert_array_equal(images[:], [np.asarray(Image.open(root / path)) for path in images.paths])


def test_a_class_may_be_called_train_and_may_have_folders_of_its_own(root):
    fill(root, car=4, train=4)
    fill(root / "car", 1, red=2)
    data = load(root)
    assert data.class_names == ("car", "train")
    assert len(data.train.labels) + len(data.test.labels) == 10


def test_hidden_files_are_ignored_and_others_are_accounted_for(root):
    fill(root, a=4, b=4)
    for name in (
        ".DS_Store",
        "a/._0.png",
        "a/Thumbs.db",
        "__MACOSX/a/0.png",
        "a/.ipynb_checkpoints/0.png",
        "a/notes.txt",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("not an image")
    (root / "a/0.png").rename(root / "a/no ending, 縦")
    shutil.copy(root / "a/1.png", root / "loose.png")
    (root / "b/loop").symlink_to(root)
    data = load(root)
    assert len(files(data.train) | files(data.test)) == 8
    assert data.notes[0].endswith(": a/notes.txt, loose.png.")


def test_every_unreadable_image_is_named(root):
    fill(root, a=3, b=3)
    bad = [root / f"a/bad{index}.JPG" for index in range(12)]
    for path in bad[1:]:
        path.write_text("no")
    bad[0].symlink_to(root / "gone")
    bad.append(root / "a/no ending")
    bad[-1].write_bytes(b"\xff\xd8\xff\xe0")
    with pytest.raises(UserError, match="Cannot read 13 of the images") as error:
        load(root)
    assert all(f"{path}: " in str(error.value) for path in bad)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ([], "has no images"),
        (["."], "no folders of them"),
        (["a"], "only class 'a'"),
        (["a", "b"], "no class with two different images"),
        (["train/a", "train/b", "test/A"], "class 'A', which the train folder lacks"),
        (["train/a", "train/b", "val/a", "valid/a"], "both val and valid"),
        (["train/a", "train/b", "unsorted"], "could be a class or a split"),
        (["seg_train/a", "seg_train/b", "seg_test/a"], "could be a class or a split"),
        (["test/a", "test/b"], "no train folder"),
    ],
)
def test_a_layout_that_could_be_misread_is_refused(root, layout, message):
    root.mkdir()
    fill(root, **dict.fromkeys(layout, 1)) if layout else None
    with pytest.raises(UserError, match=message):
        load(root)


def test_the_held_out_part_is_stratified_and_stays_put(root):
    fill(root, a=200, b=100, c=4, d=2)
    before = load(root)
    assert "are held out" in before.notes[0]
    held = np.bincount(before.test.labels)
    assert (30 <= held[0] <= 50, 12 <= held[1] <= 28, held[2], held[3]) == (True, True, 1, 1)
    assert files(load(root, "data.image_size=4").test) == files(before.test)
    fill(root, 1, a=70, b=90, aa=10)
    after = load(root)
    assert files(before.test) < files(after.test)
    assert files(before.train) < files(after.train)


def test_copies_stay_together_in_every_split(root):
    fill(root, a=30, b=30)
    for path in list(root.glob("*/*.png")):
        Image.open(path).save(path.with_name(f"copy of {path.stem}.bmp"))
    data = load(root, "data.validation_size=10")
    assert all(set(np.unique_counts(split.digests).counts) == {2} for split in data.splits().values())


def test_an_image_in_both_training_and_test_is_reported(root):
    fill(root / "train", a=3, b=3)
    fill(root / "test", 1, a=2)
    shutil.copy(root / "train/b/4.png", root / "test/a/same.png")
    note, _ = load(root).notes
    assert "1 of the test images have a copy" in note
    assert "test/a/same.png is train/b/4.png" in note


def test_likely_mistakes_in_the_classes_are_reported(root):
    fill(root, cat=9, Cat=9, dog=9)
    shutil.copy(root / "cat/0.png", root / "dog/same.png")
    (root / "bird").mkdir()
    fill(root / "runs/a", figures=1)
    (root / "runs/a/config.json").touch()
    notes = " ".join(load(root).notes)
    assert all(text in notes for text in ("not classes: bird/, runs/.", "'Cat' and 'cat'", "two classes", "same.png"))


def test_the_first_so_many_hold_every_class_and_names_do_not_matter(root):
    fill(root, a=40, b=20, c=5)
    data = load(root, "data.train_size=3")
    assert sorted(data.train.labels) == [0, 1, 2]
    for path in list(root.glob("*/*.png")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    assert load(root.rename(root.with_name("moved")), "data.train_size=3").fingerprint == data.fingerprint


@pytest.mark.parametrize(("sides", "expected"), [((6, 6, 9), 6), ((6, 7, 9), 64), ((130,) * 3, 64)])
def test_small_images_of_one_size_keep_it(root, sides, expected):
    for seed, side in enumerate(sides):
        fill(root, seed, side, a=1, b=1)
    assert load(root).image_shape == (expected, expected, 3)


def test_folders_that_link_to_each_other_give_each_file_once(root):
    fill(root / "a", **dict.fromkeys("0123456789", 1))
    fill(root, 1, b=3)
    for here in range(10):
        for there in {*range(10)} - {here}:
            (root / f"a/{here}/to{there}").symlink_to(f"../{there}")
    (root / "b/self").symlink_to("self")
    data = load(root)
    assert sorted(files(data.train) | files(data.test))[:10] == [f"a/{n}/{n}.png" for n in range(10)]
    assert len(data.train.labels) + len(data.test.labels) == 13
    assert data.notes[0].endswith(": b/self.")


def test_a_damaged_file_can_be_left_out_by_the_path_in_its_message(root):
    fill(root, a=5, b=5)
    (root / "a/bad [1].png").write_text("no")
    with pytest.raises(UserError, match=r"data\.exclude"):
        load(root)
    for path in ("a/bad [1].png", root / "a/bad [1].png", "*/bad*"):
        assert load(root, f"data.exclude={path}").notes[0] == "Left out by data.exclude: a/bad [1].png."


@pytest.mark.parametrize(
    ("mask", "pattern"), [("{}.png", "*.png"), ("{}_mask.png", "*_mask*"), ("gt/{}.png", "*/gt/*")]
)
def test_masks_among_the_images_are_refused_with_a_remedy_that_works(root, mask, pattern):
    for path in [*fill(root, side=24, a=6, b=6).glob("*/*.png")]:
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
        (path.parent / mask.format(path.stem)).parent.mkdir(exist_ok=True)
        Image.fromarray(np.indices((24, 24)).max(axis=0) < 5 + int(path.stem)).save(
            path.parent / mask.format(path.stem)
        )
    with pytest.raises(UserError, match=f"looks like the segmentation mask of .*exclude='{re.escape(pattern)}'"):
        load(root)
    assert all(path.endswith(".jpg") for path in files(load(root, f"data.exclude={pattern}").train))


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that have been decoded since the last call."""
    paths, read = [], store.read_and_identify
    monkeypatch.setattr(store, "read_and_identify", lambda path, shape: (paths.append(path), read(path, shape))[1])
    return lambda: sorted(paths.pop().rpartition("/")[2] for _ in range(len(paths)))


def assert_current(root):
    data = load(root)
    assert len(data.train.labels) + len(data.test.labels) == len([*root.glob("*/*")])
    for images, _ in data.splits().values():
        np.testing.assert_array_equal(images[:], [np.asarray(Image.open(root / path)) for path in images.paths])
    return data


def test_the_cache_decodes_only_what_has_changed(root, decoded):
    fill(root, a=5, b=5)
    first = assert_current(root)
    assert len(decoded()) == 10
    assert (load(root).fingerprint, decoded()) == (first.fingerprint, [])
    changed, before = root / "a/0.png", (root / "a/0.png").stat()
    changed.write_bytes((root / "b/9.png").read_bytes())
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "b/9.png").unlink()
    fill(root, 1, a=1)
    assert assert_current(root).fingerprint != first.fingerprint
    assert decoded() == ["0.png", "10000.png"]


def test_the_cache_shrinks_without_disturbing_a_reader(root, cache, decoded):
    fill(root, a=10, b=10)
    reader = load(root).train.images
    pixels = reader[:]
    for index in range(3, 17):
        next(root.glob(f"*/{index}.png")).unlink()
    assert_current(root)
    assert len(decoded()) == 20
    assert [path.stat().st_size for path in cache.rglob("*.pixels")] == [6 * (108 + 32 * 32)]
    np.testing.assert_array_equal(reader[:], pixels)


def test_damaged_rows_of_the_cache_are_decoded_again(root, cache, decoded):
    fill(root, a=5, b=5)
    load(root), decoded()
    file = next(cache.rglob("*.pixels"))
    before, content = file.stat(), file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_current(root)
    assert len(decoded()) == 5


@pytest.mark.parametrize(("pattern", "size"), [("*.pixels", 50), ("*.pixels", 15000), ("index.json", 20)])
def test_a_cache_that_was_cut_short_or_left_half_written_mends_itself(root, cache, pattern, size):
    fill(root, a=5, b=5)
    load(root)
    os.truncate(next(cache.rglob(pattern)), size)
    fill(root, 1, a=2)
    assert_current(root)
