"""The real download and decoding code, against a server on loopback with small files in the published formats."""

import gzip
import io
import re
import shutil
import socket
import struct
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tensorflow_datasets.core.download import checksums

from resflax import UserError
from resflax.data import download, standard, transfer
from resflax.data.sources import load_dataset
from resflax.main import main
from tests.helpers import configured

LABELS = np.arange(20, dtype=np.uint8) % 10


def images_of(name):
    return np.random.default_rng(0).integers(256, size=(20, *standard.STANDARD[name].shape), dtype=np.uint8)


def write_files(name, folder):
    images = images_of(name)
    if name.endswith("mnist"):
        for prefix, n in (("train", 20), ("t10k", 4)):
            pixels = struct.pack(">4i", 2051, n, 28, 28) + images[:n].tobytes()
            (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
            labels = struct.pack(">2i", 2049, n) + LABELS[:n].tobytes()
            (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
        return
    labels = [LABELS] if name == "cifar10" else [LABELS // 5, LABELS]
    records = np.column_stack([*labels, images.transpose(0, 3, 1, 2).reshape(20, -1)])
    names = "".join(f"class_{i}\n" for i in range(10)).encode() + b"\n"
    if name == "cifar10":
        members = {f"data_batch_{i + 1}.bin": records[4 * i : 4 * i + 4] for i in (3, 0, 4, 1, 2)}
        members |= {"test_batch.bin": records[:4], "batches.meta.txt": names, "readme.html": b"<p>"}
    else:
        members = {"train.bin": records, "test.bin": records[:4], "fine_label_names.txt": names}
    with tarfile.open(folder / f"cifar-{name[5:]}-binary.tar.gz", "w:gz") as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(f"batches/{member}")
            info.size = len(bytes(content))
            archive.addfile(info, io.BytesIO(bytes(content)))


@pytest.fixture
def publish(server, monkeypatch):
    """Serve small files under a data set's real file names, with their own checksums in place of the real ones."""

    def publish(name, url=server.url):
        write_files(name, server.folder)
        names = [info.filename for info in download.published_files(name).values()]
        files = {f"{url}/{file}": checksums.compute_url_info(server.folder / file) for file in names}
        monkeypatch.setattr(standard, "published_files", lambda _: files)

    return publish


def load(name, *overrides):
    return load_dataset(configured(None, f"data.source={name}", *overrides).data)


@pytest.mark.parametrize("name", standard.STANDARD)
def test_downloads_and_decodes_once_with_no_tensorflow(name, publish, server, monkeypatch):
    publish(name)
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    data = load(name)
    np.testing.assert_array_equal(data.train.images, images_of(name))
    np.testing.assert_array_equal(data.test.images, images_of(name)[:4])
    assert data.train.labels.tolist() == LABELS.tolist()
    assert data.class_names[9] == {"mnist": "9", "fashion_mnist": "Ankle boot"}.get(name, "class_9")
    assert server.requests
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert load(name).fingerprint == data.fingerprint


def test_files_downloaded_by_hand_need_no_network(publish, server):
    publish("mnist")
    assert len(load("mnist", f"data.manual_dir={server.folder}").train.labels) == 20
    assert not server.requests


def test_a_file_downloaded_by_hand_must_have_the_published_checksum(server):
    write_files("cifar10", server.folder)
    with pytest.raises(UserError, match=r"cifar-10-binary\.tar\.gz has the wrong checksum"):
        load("cifar10", f"data.manual_dir={server.folder}")


def test_a_corrupt_download_is_refused_and_not_cached(publish, server, cache):
    publish("cifar10")
    archive = server.folder / "cifar-10-binary.tar.gz"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-9])
    with pytest.raises(UserError, match=r"wrong checksum.*Its owner may have changed it"):
        load("cifar10")
    assert not list(cache.glob("datasets/*.npz"))
    archive.write_bytes(whole)
    assert len(load("cifar10").train.labels) == 20


def test_a_job_that_is_interrupted_as_it_saves_leaves_nothing_that_is_trusted(publish, monkeypatch):
    publish("cifar10")
    save = np.savez

    def half_a_save(path, **arrays):
        save(path, **arrays | {"x_train": arrays["x_train"] * 0})
        raise InterruptedError

    with monkeypatch.context() as patches:
        patches.setattr(np, "savez", half_a_save)
        with pytest.raises(UserError):
            load("cifar10")
    np.testing.assert_array_equal(load("cifar10").train.images, images_of("cifar10"))


@pytest.mark.parametrize("resumes", [True, False])
def test_a_server_that_is_busy_drops_connections_and_stalls_still_gives_the_data(resumes, publish, server, monkeypatch):
    publish("cifar10")
    monkeypatch.setattr(transfer, "STALL_SECONDS", 1)
    server.resumes, server.faults = resumes, [503, "drop", 429, "stall", *["drop"] * 7 * resumes]
    np.testing.assert_array_equal(load("cifar10").train.images, images_of("cifar10"))
    assert server.starts == ([*range(0, 10_000, 1000)] if resumes else [0, 0, 0])


def test_an_outage_has_its_own_exit_status_and_the_next_job_goes_on_from_there(publish, server, capsys):
    publish("cifar10")
    server.faults = ["drop", *[503] * 4]
    assert main(["--config=resnet20"]) == 69
    assert "Cannot download cifar10: the server answered 503" in capsys.readouterr().err
    np.testing.assert_array_equal(load("cifar10").train.images, images_of("cifar10"))
    assert server.starts == [0, 1000]


def test_mirrors_are_tried_in_turn_and_held_to_the_checksum(publish, server, monkeypatch, capsys):
    publish("cifar10")
    name, whole = "cifar-10-binary.tar.gz", (server.folder / "cifar-10-binary.tar.gz").read_bytes()
    for folder, content in (("wrong", whole[::-1]), ("right", whole)):
        (server.folder / folder).mkdir()
        (server.folder / folder / name).write_bytes(content)
    mirrors = [f"{server.url}/{folder}/{name}" for folder in ("gone", "wrong", "right")]
    monkeypatch.setattr(download, "MIRRORS", {f"{server.url}/{name}": mirrors})
    monkeypatch.setattr(transfer, "REPORT_SECONDS", 0.5)
    server.faults = ["slow"]
    np.testing.assert_array_equal(load("cifar10").train.images, images_of("cifar10"))
    assert re.search(r"(?s)of 0\.1 MB, at .*gone.*404.*wrong checksum.*Downloading \S+/right/", capsys.readouterr().err)


def test_each_mirror_is_for_an_address_that_tfds_uses():
    assert download.MIRRORS.keys() <= {url for name in standard.STANDARD for url in download.published_files(name)}


def test_another_machine_finds_the_download_in_a_shared_folder_or_among_those_of_tfds(
    publish, server, tmp_path, monkeypatch
):
    publish("cifar10")
    monkeypatch.setenv("RESFLAX_DOWNLOADS", str(tmp_path / "bucket"))
    for machine in ("first", "second", "third"):
        monkeypatch.setenv("RESFLAX_CACHE", str(tmp_path / machine))
        if machine == "third":
            shutil.move(tmp_path / "bucket", tmp_path / "tfds/downloads")
        assert len(load("cifar10").train.labels) == 20
    assert server.starts == [0]


def test_jobs_that_start_together_fill_the_cache_once(publish, monkeypatch):
    publish("cifar10")
    saves, save = [], np.savez
    monkeypatch.setattr(np, "savez", lambda path, **arrays: saves.append(save(path, **arrays)))
    with ThreadPoolExecutor(3) as jobs:
        assert len({data.fingerprint for data in jobs.map(load, ["cifar10"] * 3)}) == len(saves) == 1


def test_a_damaged_cache_is_named(publish, cache):
    publish("mnist")
    load("mnist")
    (cache / "datasets/mnist.npz").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"Delete .*mnist\.npz"):
        load("mnist")


def test_a_file_that_has_moved_is_reported(publish, server):
    publish("cifar10", url=f"{server.url}/moved")
    with pytest.raises(UserError, match="the server answered 404"):
        load("cifar10")


@pytest.mark.parametrize(("listening", "cause"), [(False, "no connection"), (True, "no answer")])
def test_with_no_network_it_gives_up_and_says_what_to_do(listening, cause, publish):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        publish("cifar10", url=f"http://127.0.0.1:{dead.getsockname()[1]}")
        with pytest.raises(UserError, match=rf"(?s){cause}.*cifar-10-binary\.tar\.gz by hand into .*manual/cifar10"):
            load("cifar10")


def test_a_cache_that_cannot_be_written_is_named(cache):
    cache.touch()
    with pytest.raises(UserError, match="set RESFLAX_CACHE"):
        load("mnist")
