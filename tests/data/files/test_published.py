"""Sets as they are published: tables of labels, archives, Parquet files and odd layouts."""

import io
import shutil
import tarfile
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import resflax
from resflax import UserError
from resflax.data.files import unpacking, walking
from resflax.data.sources import load_dataset
from resflax.main import main
from tests.helpers import DATA, TINY, configured, tiny

pytestmark = pytest.mark.usefixtures("cache")
COUNT = 30
NAMES = ["dark", "light"]


def picture(number):
    """Its brightness gives its class away, so a test can tell whether it has the right label."""
    file, noise = io.BytesIO(), np.random.default_rng(number).integers(100, size=(8, 8, 3))
    Image.fromarray(np.uint8(noise + 150 * (number % 2))).save(file, "png")
    return file.getvalue()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def images(folder, numbers=range(COUNT)):
    return {f"{folder.format(NAMES[n % 2])}{n}.png": picture(n) for n in numbers}


def table(heading, row, numbers=range(COUNT)):
    return (
        heading + "\n" + "".join(row.format(n=n, name=NAMES[n % 2], odd=n % 2, even=1 - n % 2) + "\n" for n in numbers)
    )


def load(source, *overrides):
    data = load_dataset(configured(None, f"data.source={source}", *overrides).data)
    for split in data.splits().values():
        assert (split.images[:].mean(axis=(1, 2, 3)) > 125).tolist() == split.labels.tolist()
    return data


def sizes(data):
    return [len(split.labels) for split in data.splits().values()]


PLAIN = table("file,label", "{n}.png,{name}")
SAME_SET = {
    "wrapped": images("download/flowers/{}/") | {"download/README.txt": "Hello"},
    "parts": images("part_1/", range(9)) | images("part_2/", range(9, COUNT)) | {"metadata.csv": PLAIN},
    "contest": images("train_images/")
    | {
        "test_images/0.png": picture(77),
        "train.csv": table("image_id,label", "{n},{name}"),
        "test.csv": "image_id,age\n0,50\n",
    }
    | {"sample_submission.csv": "image_id,label\n0,light\n"},
    "unlabelled": images("train/{}/") | {"test/0.png": picture(77)},
    "semicolons": images("") | {"labels.csv": "\ufeff" + PLAIN.replace(",", ";").replace("\n", "\r\n")},
    "title and gaps": images("") | {"labels.csv": "My labels,\n,\n" + PLAIN.replace("\n5", "\n,\n\n5")},
    "mixed line ends": images("") | {"labels.csv": PLAIN.replace("\n", "\r\n", 5)},
    "endings in capitals": images("") | {"labels.csv": PLAIN.replace(".png", ".PNG")},
    "no headings": images("") | {"labels.tsv": PLAIN.partition("\n")[2].replace(",", "\t")},
    "windows paths": images("all/")
    | {"labels.csv": table(",Image Path,Class", "{n},C:\\\\data\\\\all\\\\{n}.png,{name}".replace("\\\\", "\\"))},
    "own predictions": images("{}/") | {"guesses.csv": table("path,label,confidence", "{name}/{n}.png,dark,0.9")},
}


@pytest.mark.parametrize("layout", SAME_SET)
def test_every_layout_gives_the_set_that_class_folders_do(tmp_path, layout):
    data, expected = load(write(tmp_path / "a [1]", SAME_SET[layout])), load(write(tmp_path / "b", images("{}/")))
    assert (data.fingerprint, data.class_names) == (expected.fingerprint, ("dark", "light"))


@pytest.mark.parametrize("kind", ["zip", "gztar", "table"])
def test_an_archive_or_a_table_can_be_the_source(tmp_path, kind):
    root = write(tmp_path / "set", {f"outer/{name}": content for name, content in SAME_SET["parts"].items()})
    source = root / "outer/metadata.csv" if kind == "table" else shutil.make_archive(tmp_path / "packed", kind, root)
    assert load(source).fingerprint == load(root).fingerprint


def test_any_space_in_a_label_is_a_space_and_no_column_stands_in_for_blank_labels(tmp_path):
    rows = table("file,label", "{n}.png,{name} grey").replace(" ", "\N{NO-BREAK SPACE}", 5)
    root = write(tmp_path / "set", images("") | {"labels.csv": rows})
    assert load(root).class_names == ("dark grey", "light grey")
    write(root, {"labels.csv": table("file,label,indoors", "{n}.png,,{odd}")})
    with pytest.raises(UserError, match="labels no image"):
        load(root / "labels.csv")


def test_one_hot_tables_in_each_split(tmp_path):
    files = {}
    for split, numbers in (("train", range(20)), ("valid", range(20, 26)), ("test", range(26, 30))):
        rows = table("filename, dark, light, Unlabeled", "{n}.png, {even}, {odd}, 0", numbers)
        files |= images(f"{split}/", numbers) | {f"{split}/_classes.csv": rows}
    assert sizes(load(write(tmp_path / "set", files))) == [20, 6, 4]
    write(tmp_path / "set", {"test/_classes.csv": "filename, dark, light\n26.png, 1, 1\n"})
    with pytest.raises(UserError, match=r"gives 26\.png the labels dark and light"):
        load(tmp_path / "set")


def test_parquet_with_the_images_inside(tmp_path):
    described = {"huggingface": '{"info": {"features": {"label": {"names": ["dark", "light"]}}}}'}
    (tmp_path / "set/data").mkdir(parents=True)
    for split, numbers in (("train", range(24)), ("test", range(24, 30))):
        rows = [{"image": {"bytes": picture(n), "path": "../../same.png"}, "label": n % 2} for n in numbers]
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows, metadata=described), tmp_path / f"set/data/{split}-0.parquet"
        )
    data = load(tmp_path / "set")
    assert (sizes(data), data.class_names) == ([24, 6], ("dark", "light"))
    assert sum(sizes(load(tmp_path / "set/data/train-0.parquet"))) == 24


def test_split_and_subject_columns(tmp_path):
    rows = "".join(f"{n},{NAMES[n % 2]},{50 + n % 7},p{n // 3},{'test' if n > 23 else 'train'}\n" for n in range(COUNT))
    root = write(tmp_path / "set", images("all/") | {"labels.csv": "image_id,dx,age,patient_id,split\n" + rows})
    with pytest.raises(UserError, match=r"columns image_id, dx, age, patient_id, split.*data\.label_column=dx"):
        load(root)
    assert sizes(load(root, "data.label_column=dx")) == [24, 6]
    write(root, {"labels.csv": "image_id,label,age,patient_id,other\n" + rows})
    train, test = ({int(path[4:-4]) // 3 for path in split.images.paths} for split in load(root).splits().values())
    assert test
    assert not train & test


def test_evaluate_reads_another_table_by_the_runs_columns_and_class_folders_without(tmp_path, capsys):
    root = write(tmp_path / "set", images("") | {"labels.csv": table("file,kind,age", "{n}.png,{name},5{n}")})
    resflax.train(tiny(f"data.source={root}", "data.label_column=kind", "train.batch_size=8"), tmp_path / "run")
    for other in (shutil.copytree(root, tmp_path / "copy"), write(tmp_path / "folders", images("{}/"))):
        assert main(["evaluate", f"--workdir={tmp_path}/run", f"--data={other}", "--json"]) == 0
        assert '"examples": 30' in capsys.readouterr().out


def test_missing_files_unlisted_files_and_second_labels_are_named(tmp_path):
    root = write(tmp_path / "set", images("", range(1, COUNT + 1)) | {"labels.csv": PLAIN})
    notes = " ".join(load(root).notes)
    assert "1 rows name no file that is there: 0.png" in notes
    assert "no row with a label, and are left out: 30.png" in notes
    write(root, {"labels.csv": PLAIN + "3.png,dark\n"})
    with pytest.raises(UserError, match=r"3\.png has the two labels light and dark"):
        load(root)


@pytest.mark.parametrize("name", ["../escaped.png", "/escaped.png", "link", "large"])
def test_an_archive_that_would_escape_or_swell_is_refused(tmp_path, cache, monkeypatch, name):
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED", 0)
    if name == "large":
        with zipfile.ZipFile(source := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("zeros", bytes(10**6))
    else:
        member = tarfile.TarInfo(name.replace("/", f"{tmp_path}/") if name[0] == "/" else name)
        member.type, member.linkname = (tarfile.SYMTYPE, str(tmp_path)) if name == "link" else (tarfile.REGTYPE, "")
        with tarfile.open(source := tmp_path / "a.tar", "w") as archive:
            archive.addfile(member, io.BytesIO())
    with pytest.raises(UserError, match=r"outside its folder|has the link|unpacks to over"):
        load(source)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} <= {source.name, "lock"}


def test_with_no_test_folder_the_validation_folder_is_reported_and_chooses_nothing(tmp_path):
    root = write(tmp_path / "set", images("train/{}/", range(24)) | images("val/{}/", range(24, 30)))
    data = load(root)
    assert (sizes(data), data.validation) == ([24, 6], None)
    assert len(load(root, "data.test=held_out").validation.labels) == 6
    assert sizes(load(root, "data.test=False")) == [30, 0]


def test_medmnists_names_for_its_arrays(tmp_path):
    cuts = {"train": "train", "val": "test", "test": "test"}
    arrays = {
        f"{split}_{name}": DATA[f"{key}_{cut}"]
        for split, cut in cuts.items()
        for key, name in (("x", "images"), ("y", "labels"))
    }
    np.savez(tmp_path / "medical.npz", **arrays)
    assert sizes(load_dataset(configured(None, f"data.source={tmp_path}/medical.npz").data)) == [96, 37, 37]


def test_a_few_images_train_a_final_model_unless_the_user_chose_the_batch(tmp_path, capsys):
    root = write(tmp_path / "set", images("{}/", range(20)))
    flags = [
        f"--config.{setting}" for setting in (*TINY[:2], "train.epochs=2", f"data.source={root}", "data.test=False")
    ]
    assert main([*flags, f"--workdir={tmp_path}/run"]) == 0
    printed = capsys.readouterr()
    assert "so the batch is 20" in printed.err
    assert "with no test set" in printed.out
    assert "This run has no test set" in (tmp_path / "run/report.html").read_text()
    assert main(["evaluate", f"--workdir={tmp_path}/run", f"--data={root}"]) == 0
    assert "its 95% interval is" in capsys.readouterr().out
    assert main([*flags, f"--config.train.batch_size={resflax.get_config().train.batch_size}"]) == 2


def test_folds_test_every_image_once_and_keep_subjects_whole(tmp_path):
    root = write(tmp_path / "set", {f"{NAMES[n % 2]}/s{n // 4}/{n}.png": picture(n) for n in range(36)})
    tests = [load(root, "data.folds=3", f"data.fold={fold}").test for fold in range(3)]
    assert sorted(int(path.rpartition("/")[2][:-4]) for test in tests for path in test.images.paths) == [*range(36)]
    assert [len({path.split("/")[1] for path in test.images.paths}) for test in tests] == [3, 3, 3]
    results = resflax.run_study(tiny(f"data.source={root}", "data.folds=3", "train.batch_size=8"), tmp_path / "study")
    (variant,) = results["variants"]
    assert variant["mean"] == pytest.approx(np.mean([run["test_accuracy"] for run in results["runs"]]))
    assert variant["interval"][0] < variant["mean"] <= variant["interval"][1]
    assert "on 36 images in 3 folds, with a 95% interval" in str(results)


def test_a_long_listing_is_kept_until_a_folder_changes(tmp_path, monkeypatch):
    root = write(tmp_path / "set", images("{}/"))
    monkeypatch.setattr(walking, "MANY", 1)
    monkeypatch.setattr(walking.time, "time_ns", lambda: 2**62)
    assert sum(sizes(load(root))) == COUNT
    with monkeypatch.context() as patches:
        patches.setattr(walking, "walk", pytest.fail)
        assert sum(sizes(load(root))) == COUNT
    assert sum(sizes(load(write(root, images("{}/", [31]))))) == COUNT + 1
