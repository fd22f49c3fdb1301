"""`.npz` files as people save them: converted to the clean form, or refused by name."""

import zipfile

import numpy as np
import pytest

from resflax import UserError
from resflax.data.arrays import from_arrays, read_npz
from tests.helpers import DATA

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(256, size=(12, 8, 6, 3), dtype=np.uint8), np.arange(12) % 3


def saved(tmp_path, x=X, y=Y, **others):
    arrays = {"x_train": x, "y_train": y, "x_test": x[:5], "y_test": y[:5]} | others
    np.savez(tmp_path / "data.npz", **{name: array for name, array in arrays.items() if array is not None})
    return tmp_path / "data.npz"


def with_value(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


SAME_IMAGES = {
    "channels first": X.transpose(0, 3, 1, 2),
    "int64": X.astype(np.int64),
    "big-endian": X.astype(">u2"),
    "Fortran order": np.asfortranarray(X),
    "floats to 255": X.astype(np.float32),
    "floats to 1": X / 255,
    "half floats to 1": (X / 255).astype(np.float16),
    "floats from -1 to 1": X / 127.5 - 1,
    "resampled floats": np.clip(X + RANDOM.uniform(-0.4, 0.4, X.shape), 0, 255) / 255,
}
SAME_LABELS = {
    "column": Y[:, None],
    "one-hot": np.eye(3)[Y],
    "one-hot booleans": np.eye(3, dtype=bool)[Y],
    "floats": Y.astype(np.float32),
    "bytes": Y.astype(np.uint8),
}


@pytest.mark.parametrize(
    "change",
    [*({"x": x} for x in SAME_IMAGES.values()), *({"y": y} for y in SAME_LABELS.values())],
    ids=[*SAME_IMAGES, *SAME_LABELS],
)
def test_other_forms_give_the_same_data(tmp_path, change):
    data = read_npz(saved(tmp_path, **change))
    np.testing.assert_array_equal(data.train.images, X, strict=True)
    assert data.train.labels.tolist() == Y.tolist()
    assert data.class_names == ("0", "1", "2")
    assert data.fingerprint == read_npz(saved(tmp_path)).fingerprint


def test_grey_and_boolean_images(tmp_path):
    np.testing.assert_array_equal(read_npz(saved(tmp_path, x=X[..., 0])).train.images, X[..., :1])
    np.testing.assert_array_equal(read_npz(saved(tmp_path, x=X > 99)).train.images, (X > 99) * 255)


def test_square_images_with_many_channels():
    x = RANDOM.integers(256, size=(12, 8, 8, 13), dtype=np.uint8)
    for form in (x, x.transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(from_arrays([(form, Y)] * 2).train.images, x)


@pytest.mark.parametrize(
    ("labels", "class_names", "expected"),
    [
        ([1, 2, 3], None, ["1", "2", "3"]),
        ([10**9, 2, 30], None, ["1000000000", "2", "30"]),
        (["dog", "猫", "ant"], None, ["dog", "猫", "ant"]),
        ([b"dog", b"cat", b"ant"], None, ["dog", "cat", "ant"]),
        ([2, 0, 1], ["z", "y", "x"], ["x", "z", "y"]),
        (["x", "z", "y"], ["z", "y", "x"], ["x", "z", "y"]),
    ],
)
def test_each_image_keeps_its_class(tmp_path, labels, class_names, expected):
    data = read_npz(saved(tmp_path, y=np.array(labels)[Y], class_names=class_names))
    assert len(data.class_names) == 3
    for split in (data.train, data.test):
        assert [data.class_names[label] for label in split.labels[:3]] == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": with_value(X, (7, 0, 0, 0), np.nan)}, "x_train has a NaN or an infinity in image 7"),
        ({"x": (X - X.mean()) / X.std()}, "x_train holds float64 values from -1.6.* scale is unknown"),
        ({"x": X / 255 - 0.43}, "scale is unknown"),
        ({"x": X / 255 / 255}, "scale is unknown"),
        ({"x": X * 1e-6}, "scale is unknown"),
        ({"x": with_value(X / 255, 3, 255)}, "scale is unknown"),
        ({"x": X.reshape(12, -1, 1)}, "Reshape"),
        ({"x": X / 60}, "scale is unknown"),
        ({"x": X.astype(np.uint16) * 16}, "uint16 values from 0 to 4080"),
        ({"x": X.astype(np.int8)}, "int8 values from -128"),
        ({"x": X.astype(complex)}, "x_train holds complex128"),
        ({"x": X.reshape(12, -1)}, r"x_train has shape \(12, 144\). Reshape"),
        ({"x": X[:, :3]}, "could come first or last"),
        ({"x_test": X[:0], "y_test": Y[:0]}, "x_test is empty"),
        ({"x_test": X[:5, :7]}, r"\(8, 6, 3\) in x_train and \(7, 6, 3\) in x_test"),
        ({"y_test": Y[:4]}, "x_test has 5 images but y_test has 4 labels"),
        ({"y_test": None}, "has no y_test. Its arrays are named x_train, y_train, x_test"),
        ({"y": with_value(Y, 4, np.nan)}, "y_train has a NaN or an infinity in row 4"),
        ({"y": with_value(Y, 4, 0.5)}, "y_train has the label 0.5 in row 4"),
        ({"y": Y - 1}, "y_train has the label -1 in row 0"),
        ({"y": with_value(np.eye(3)[Y], (4, 0), 1)}, "y_train is not one-hot in row 4"),
        ({"y": np.eye(3)[Y] * 0.9 + 0.1 / 3}, "y_train is not one-hot in row 0"),
        ({"y": Y * 0}, "only class '0'"),
        ({"y_test": Y[:5] + 1}, "y_test has class '3', which y_train lacks"),
        ({"y_test": Y[:5].astype(str)}, "names and the other numbers"),
        ({"class_names": ["a", "b"]}, "class_names has no entry for class '2'"),
        ({"y": Y.astype(object)}, "Cannot read y_train.*pickles are never loaded"),
    ],
)
def test_doubtful_data_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(UserError, match=message) as refusal:
        read_npz(saved(tmp_path, **change))
    assert "data.npz" in str(refusal.value)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:999], lambda b: b[:999] + b"\xff" * 9 + b[1008:]])
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = saved(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"Cannot read .*data\.npz"):
        read_npz(path)


def test_arrays_in_memory():
    assert from_arrays(((X.tolist(), Y.astype(str).astype(object)), (X, Y.astype(str)))).class_names == ("0", "1", "2")
    with pytest.raises(UserError, match="must be"):
        from_arrays((X, Y))


def test_x_val_is_the_validation_split_and_other_arrays_are_named():
    data = from_arrays(DATA | {"x_val": DATA["x_test"][:6], "y_val": DATA["y_test"][:6], "ids": [1]})
    np.testing.assert_array_equal(data.validation.labels, DATA["y_test"][:6])
    assert data.notes == ("These arrays are not used: ids.",)
    with pytest.raises(UserError, match="no y_val"):
        from_arrays(DATA | {"x_val": DATA["x_test"]})


def test_a_header_that_claims_too_much_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", **{key: DATA[key] for key in DATA if key != "x_train"})
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive, archive.open("x_train.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**11, 32, 32)})
    with pytest.raises(UserError, match="Cannot read x_train"):
        read_npz(tmp_path / "a.npz")
