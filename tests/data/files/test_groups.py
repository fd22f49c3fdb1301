"""Related images stay on one side of every split that we make, and ordinary sets are left as they are."""

import collections
import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

import resflax
from resflax.data import near_copies
from resflax.data.sources import SAMPLE, load_dataset
from resflax.main import main
from tests.helpers import DATA, complete, configured, save_images, tiny

pytestmark = pytest.mark.usefixtures("cache")


def scene(seed, width=64):
    """A smooth picture, unlike any other seed's."""
    coarse = np.random.default_rng(seed).integers(30, 200, (8, width // 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, 64), Image.Resampling.BICUBIC)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def retakes(seed):
    wide, file = scene(seed, 72), io.BytesIO()
    picture = wide.crop((0, 0, 64, 64))
    picture.save(file, "JPEG", quality=30)
    return [
        picture,
        picture.resize((40, 40)),
        Image.open(file),
        picture.point(lambda x: x // 2),
        wide.crop((3, 0, 67, 64)),
    ]


def frames(seed):
    """A camera pans, until the last frame has nothing of the first."""
    return [scene(seed, 128).crop((left, 0, left + 64, 64)) for left in range(0, 64, 2)]


def load(root, *overrides, arrays=None):
    return load_dataset(configured(None, f"data.source={root}", *overrides).data, arrays)


def sides(data, subject_of):
    found = collections.defaultdict(set)
    for name, (images, _) in data.splits().items():
        for path in images.paths:
            found[subject_of(path)].add(name)
    return found


def assert_apart(data, subject_of):
    assert {len(names) for names in sides(data, subject_of).values()} == {1}
    tested, total = np.bincount(data.test.labels), sum(np.bincount(y, minlength=2) for _, y in data.splits().values())
    assert (tested / total >= 0.1).all()
    assert (tested / total <= 0.3).all()


def by_name(path):
    return path.rpartition("/")[2].partition("_")[0]


@pytest.mark.parametrize(("shots", "count"), [(retakes, 40), (frames, 12)])
def test_near_copies_stay_together(tmp_path, shots, count):
    for seed in range(count):
        for number, image in enumerate(shots(seed)):
            save(image, tmp_path / f"set/{seed % 2}/{seed}_{number}.png")
    data = load(tmp_path / "set", "data.validation_size=40")
    assert_apart(data, by_name)
    assert 20 <= len(data.validation.labels) <= 64
    assert f"near copies, in {count} groups" in data.notes[0]
    assert max(map(len, sides(load(tmp_path / "set", "data.near_copies=False"), by_name).values())) == 2


def test_near_copies_in_arrays_stay_on_one_side_of_the_validation_split():
    images = np.stack([image.resize((32, 32)) for seed in range(40) for image in retakes(seed)])
    seeds = np.arange(200) // 5
    data = load("sample", "data.validation_size=40", arrays=[(images, seeds % 2)] * 2)
    assert set(np.bincount(seeds[data.train_indices])) == {0, 5}
    assert np.bincount(data.validation.labels).tolist() == [20, 20]


def test_digits_are_not_chained_together(tmp_path):
    with np.load(SAMPLE) as sample:
        images, labels = sample["x_train"][:3000], sample["y_train"][:3000]
    data = load(save_images(tmp_path / "digits", images, labels, "0123456789"))
    assert np.bincount(data.test.labels) / np.bincount(labels) == pytest.approx([0.2] * 10, abs=0.07)
    assert np.unique_counts(data.train.images.groups).counts.max() < 10


def test_a_border_that_every_image_has_joins_none_and_hides_no_copy():
    outside = np.hypot(*np.indices((32, 32)) - 15.5) > 15
    faint = [150 + near_copies.thumbnail(scene(seed % 90)) // 3 - seed // 90 * 40 for seed in range(100)]
    found = near_copies.near_copies(np.where(outside, 0, faint).astype(np.uint8), np.arange(100) % 2)
    assert found.groups.tolist() == [seed % 90 for seed in range(100)]


def test_three_subjects_are_enough(tmp_path):
    for subject, shot in np.ndindex(6, 4):
        save(scene([subject, shot]), tmp_path / f"set/{subject % 2}/p{subject}/{subject}_{shot}.png")
    assert sorted(map(sorted, sides(load(tmp_path / "set"), by_name).values())) == [["test"]] * 2 + [["train"]] * 4


def test_noise_on_one_pattern_makes_no_groups():
    thumbnails = np.stack([*map(near_copies.thumbnail, DATA["x_train"])])
    assert near_copies.near_copies(thumbnails, DATA["y_train"]).groups.tolist() == [*range(96)]


def test_the_search_is_cut_into_runs_above_its_limit(monkeypatch):
    thumbnails = np.stack([near_copies.thumbnail(scene(seed)) for seed in (0, 1, 0, 2, 2, 1)])
    assert near_copies.near_copies(thumbnails, np.zeros(6, int)).groups.tolist() == [0, 1, 0, 3, 3, 1]
    monkeypatch.setattr(near_copies, "LIMIT", 3)
    assert near_copies.near_copies(thumbnails, np.zeros(6, int)).groups.tolist() == [0, 1, 0, 3, 3, 5]


@pytest.mark.parametrize(
    ("layout", "overrides"),
    [
        ("{label}/p{subject}/{subject}_{shot}.png", []),
        ("{label}/scans/p{subject}/day{shot}/{subject}_.png", []),
        ("{label}/{subject}_{shot}.png", [r"data.subjects=^(\d+)_"]),
    ],
)
def test_a_subject_stays_on_one_side_in_every_class(tmp_path, layout, overrides):
    def add(subjects, shots):
        for label, subject, shot in np.ndindex(2, subjects, shots):
            path = tmp_path / "set" / layout.format(label=label, subject=subject, shot=shot)
            save(scene([label, subject, shot]).resize((16, 16)), path)
        return load(tmp_path / "set", *overrides)

    before = add(20, 2)
    assert_apart(before, by_name)
    assert any("20 subjects" in note for note in before.notes)
    assert_apart(load(tmp_path / "set", "data.validation_size=12", *overrides), by_name)
    after = sides(add(24, 3), by_name)
    assert sum(after[subject] != side for subject, side in sides(before, by_name).items()) <= 1  # The line may move.


def test_a_blank_frame_in_every_subject_does_not_join_them_all(tmp_path):
    for subject in range(12):
        for shot, image in enumerate([scene(subject), Image.new("RGB", (64, 64))]):
            save(image, tmp_path / f"set/{subject % 2}/p{subject}/{subject}_{shot}.png")
    data = load(tmp_path / "set")
    assert {len(names) for names in sides(data, by_name).values()} == {1}
    assert 4 <= len(data.test.labels) <= 8


def test_a_long_film_stays_whole_and_a_class_that_is_one_film_is_named(tmp_path):
    for label, seed, count in [(0, 0, 32), (0, 1, 8), (1, 2, 32)]:
        for number, image in enumerate(frames(seed)[:count]):
            save(image, tmp_path / f"set/{label}/{seed}_{number}.png")
    data = load(tmp_path / "set")
    assert sides(data, by_name) == {"0": {"train"}, "1": {"test"}, "2": {"train", "test"}}
    assert "the class of 1/2_0.png look alike" in data.notes[1]


def test_a_pattern_that_matches_nothing_is_refused(tmp_path):
    for seed in range(4):
        save(scene(seed), tmp_path / f"set/{seed % 2}/{seed}.png")
    with pytest.raises(resflax.UserError, match="matches no file's name"):
        load(tmp_path / "set", "data.subjects=patient")


def test_where_the_users_own_folders_leak_the_score_on_the_rest_stands_beside_it(tmp_path, capsys):
    """The labels mean nothing, so only a copy can be recognised."""
    for seed in range(64):
        first, second, *_ = retakes(seed)
        if seed < 32:
            save(first, tmp_path / f"set/train/{seed % 2}/{seed}_a.png")
        save(second, tmp_path / f"set/test/{seed % 2}/{seed}_b.png")
    config = tiny(f"data.source={tmp_path}/set", "data.image_size=8", "train.epochs=60", "model.widths=16,32")
    summary, _ = complete(config, tmp_path / "run", data=None)
    assert summary["test_unrelated_examples"] == 32
    assert summary["test_accuracy"] == (1 + summary["test_unrelated_accuracy"]) / 2 < 0.9
    line = f"On the 32 with no copy, near copy or subject in training, it is {summary['test_unrelated_accuracy']:.2%}."
    assert line in (tmp_path / "run/report.html").read_text()
    capsys.readouterr()
    assert main(["evaluate", f"--workdir={tmp_path}/run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["unrelated_accuracy"] == summary["test_unrelated_accuracy"]
    rows = [*csv.DictReader((tmp_path / "run/images.csv").read_text().splitlines())]
    assert len({(by_name(row["path"]), row["group"]) for row in rows}) == len({row["group"] for row in rows}) == 64
