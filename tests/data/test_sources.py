import numpy as np
import pytest

from resflax import UserError
from resflax.data.sources import load_dataset
from tests.helpers import configured, stripes


def load(*overrides, arrays=None):
    return load_dataset(configured(None, *(f"data.{text}" for text in overrides)).data, arrays)


def test_the_sample_is_the_start_of_mnist():
    data = load()
    assert (data.train.images.shape, data.test.images.shape) == ((5000, 28, 28, 1), (10000, 28, 28, 1))
    assert data.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.test.labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_sizes_keep_the_first_images():
    data, whole = load("train_size=100", "test_size=7"), load()
    np.testing.assert_array_equal(data.train.images, whole.train.images[:100])
    np.testing.assert_array_equal(data.test.labels, whole.test.labels[:7])


def test_validation_is_a_stratified_part_of_training():
    data, whole = load("validation_size=500"), load()
    rows = [
        sorted(map(bytes, images)) for images in ([*data.train.images, *data.validation.images], whole.train.images)
    ]
    assert rows[0] == rows[1]
    assert len(data.validation.labels) == 500
    assert np.abs(np.bincount(data.validation.labels) - np.bincount(whole.train.labels) / 10).max() <= 1


def test_image_size_resizes_every_split():
    data = load("image_size=12", "validation_size=9", arrays=stripes())
    assert [split.images.shape for split in data.splits().values()] == [(n, 12, 12, 1) for n in (87, 9, 37)]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train_size=9", "data.train_size=9 leaves no training image of class '6', '7', '8'"),
        ("train_size=5001", "lower it to the 5,000 images"),
        ("validation_size=6000", "data.validation_size=6000 leaves no training image"),
        ("source=missing.npz", "missing.npz does not exist"),
        ("source=cifar11", "cifar11 is not a folder, an .npz file or a data set that TFDS knows"),
    ],
)
def test_refusals(setting, message):
    with pytest.raises(UserError, match=message):
        load(setting)
