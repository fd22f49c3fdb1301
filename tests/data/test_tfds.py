"""Other TFDS data sets, through small builders that download from loopback."""

import importlib.util

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from resflax import UserError
from resflax.data.sources import load_dataset
from tests.helpers import configured

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


class LoopbackShades(tfds.core.GeneratorBasedBuilder):
    """Dark and light pictures of several sizes, with the test labels withheld."""

    VERSION = tfds.core.Version("1.0.0")
    url, splits = "", ()

    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["dark", "light"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        paths = dl_manager.download([f"{self.url}/{i}.png" for i in range(10)])
        return {split: self._generate_examples(paths, split) for split in self.splits}

    def _generate_examples(self, paths, split):
        for i, path in enumerate(paths[: 10 if split == "train" else 4]):
            yield i, {"image": path, "label": -1 if split == "test" else i % 2}


def load(name, *overrides):
    return load_dataset(configured(None, f"data.source={name}", *overrides).data)


@pytest.mark.parametrize(
    ("splits", "overrides", "sizes", "side"),
    [(("train", "validation", "test"), (), (10, 4), 64), (("train",), ("data.image_size=8",), (8, 2), 8)],
)
def test_any_image_classification_set(server, monkeypatch, splits, overrides, sizes, side):
    for i in range(10):
        Image.new("RGB", (9 + i, 12), (200 * (i % 2), 0, 50)).save(server.folder / f"{i}.png")
    monkeypatch.setattr(LoopbackShades, "url", server.url)
    monkeypatch.setattr(LoopbackShades, "splits", splits)
    data = load("loopback_shades", *overrides)
    assert data.class_names == ("dark", "light")
    for split, size in zip((data.train, data.test), sizes, strict=True):
        assert split.images.shape == (size, side, side, 3)
        np.testing.assert_array_equal(split.images[:, 3, 3], [(200 * label, 0, 50) for label in split.labels.tolist()])


@pytest.mark.parametrize("file_format", ["array_record", *["tfrecord"] * HAS_TENSORFLOW])
def test_a_set_that_the_user_has_prepared_is_not_fetched_again(server, monkeypatch, tmp_path, file_format):
    for i in range(10):
        Image.new("RGB", (8, 8), (20 * i, 0, 50)).save(server.folder / f"{i}.png")
    monkeypatch.setattr(LoopbackShades, "url", server.url)
    monkeypatch.setattr(LoopbackShades, "splits", ("train", "validation"))
    server.faults = [503, 503]
    expected = load("loopback_shades").fingerprint
    LoopbackShades(data_dir=tmp_path / "tfds", file_format=file_format).download_and_prepare()
    monkeypatch.setenv("RESFLAX_CACHE", str(tmp_path / "another"))
    server.requests.clear()
    decoded, streamed = (
        load("loopback_shades", "data.image_size=64", f"data.cache={cache}") for cache in (True, False)
    )
    assert (decoded.fingerprint, server.requests) == (expected, [])
    for name, split in streamed.splits().items():
        np.testing.assert_array_equal(split.images[:], decoded.splits()[name].images)
        np.testing.assert_array_equal(split.labels, decoded.splits()[name].labels)


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(
    ("name", "message"),
    [("iris", "does not pair each image with one class"), ("kmnist", "Cannot download kmnist: there is no connection")],
)
def test_refusals(name, message):
    with pytest.raises(UserError, match=message):
        load(name)


@pytest.mark.skipif(HAS_TENSORFLOW, reason="needs an environment without TensorFlow")
def test_a_builder_that_needs_tensorflow_says_so(server, monkeypatch):
    from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf

    monkeypatch.setattr(LoopbackShades, "_split_generators", lambda *_: tf.io.gfile.listdir(server.folder))
    with pytest.raises(UserError, match="Install resflax's `tensorflow` extra"):
        load("loopback_shades")
