"""Run folders in buckets, by address and mounted."""

import errno
import os
import pathlib
import threading
import time
import types
from unittest import mock

import filelock
import fsspec
import psutil
import pytest

from resflax import UserError
from resflax.errors import OutageError
from resflax.runs import locks
from resflax.runs.location import Location
from tests.helpers import complete, interrupt, tiny, untimed
from tests.runs.fake_gcs import Bucket


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    for name, seconds in (("LEASE_SECONDS", 30), ("RENEW_SECONDS", 0.05), ("SETTLE_SECONDS", 0)):
        monkeypatch.setattr(locks, name, seconds)


@pytest.fixture
def bucket(monkeypatch):
    # With no credentials to find, gcsfs talks to this server alone. It asks for no bucket's type over plain HTTP.
    gcsfs = pytest.importorskip("gcsfs", minversion="2026.12.0")
    monkeypatch.setattr(gcsfs.GCSFileSystem, "_get_control_plane_client", pytest.fail)
    with Bucket() as server:
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": server.url})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """A folder that looks like a gcsfuse mount, and refuses what some such mounts refuse."""
    root = tmp_path / "mount"
    mounts = [*psutil.disk_partitions(all=True), types.SimpleNamespace(mountpoint=str(root), fstype="fuse.gcsfuse")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)

    def refusing(function):
        def refuse(source, *args, **kwargs):
            assert not pathlib.Path(source).is_relative_to(root)
            return function(source, *args, **kwargs)

        return refuse

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    monkeypatch.setattr(filelock, "FileLock", refusing(filelock.FileLock))
    return root


def test_a_run_stops_and_resumes_at_a_gs_address(bucket, tmp_path):
    for calls in (2, 7):
        interrupt(tiny(), "gs://bucket/runs/a", calls)
    result = complete(tiny(), "gs://bucket/runs/a/")
    assert untimed(result) == untimed(complete(tiny(), tmp_path))
    assert bucket.refused == []
    assert {name.split("/")[3] for name in bucket.objects if "/checkpoints/" in name} == {"9", "21"}
    assert {"runs/a/report.html", "runs/a/summary.json"} <= bucket.objects.keys()
    assert "runs/a/.lease" not in bucket.objects
    assert complete(tiny(), "gs://bucket/runs/a") == result
    with pytest.raises(UserError, match="is not a resflax run"):
        complete(tiny(), "gs://bucket/runs")


def test_a_bucket_that_refuses_is_named(bucket):
    with pytest.raises(UserError, match=r"Cannot read gs://private/a/config\.json: Forbidden"):
        complete(tiny(), "gs://private/a")


@pytest.mark.parametrize(
    ("error", "passes"),
    [
        (lambda gcsfs: gcsfs.retry.HttpError({"code": 503, "message": "Busy"}), True),
        (lambda gcsfs: gcsfs.retry.HttpError({"code": 401, "message": "Who?"}), False),
        (lambda _: pytest.importorskip("aiohttp").ServerDisconnectedError(), True),
        (lambda _: OSError(errno.ENOTCONN, "Transport endpoint is not connected"), True),
    ],
)
def test_an_outage_is_told_from_a_mistake(bucket, monkeypatch, error, passes):
    place = Location.of("gs://bucket/a")
    monkeypatch.setattr(place.fs, "cat_file", mock.Mock(side_effect=error(pytest.importorskip("gcsfs"))))
    with pytest.raises(UserError) as refusal:
        place.read()
    assert isinstance(refusal.value, OutageError) == passes


def test_a_bucket_that_keeps_empty_folders_is_left_with_none(tmp_path):
    folder = Location.of(f"memory://{tmp_path.name}")
    folder.fs.mkdir(f"{folder}/1/state")
    (folder / "1" / "state" / "array").write("bytes")
    (folder / "1").remove()
    assert folder.names() == []


def test_a_run_stops_and_resumes_on_a_mount_that_cannot_rename(mount, tmp_path):
    interrupt(tiny(), mount / "run", 7)
    assert untimed(complete(tiny(), mount / "run")) == untimed(complete(tiny(), tmp_path / "local"))


def test_a_second_job_is_refused_while_the_lease_is_renewed(bucket):
    folder = Location.of("gs://bucket/a")
    with locks.exclusive(folder, print), pytest.raises(UserError, match="Another job is training"):
        locks.exclusive(folder, print).__enter__()
    with locks.exclusive(folder, pytest.fail):
        assert (folder / locks.LEASE).is_file()


@pytest.mark.parametrize("clock_ahead", [0, 1000])
def test_a_dead_jobs_lease_is_waited_out(mount, monkeypatch, clock_ahead):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    folder, said, started = Location.of(mount), [], time.time()
    (folder / locks.LEASE).write(f"dead {time.time_ns() + clock_ahead * 10**9}")
    with locks.exclusive(folder, said.append):
        assert time.time() - started >= 0.5
    assert all(line.startswith("Waiting up to") for line in said)


def test_a_lease_that_lapsed_long_ago_is_taken_at_once(mount):
    (Location.of(mount) / locks.LEASE).write(f"dead {time.time_ns() - 10**12}")
    with locks.exclusive(Location.of(mount), pytest.fail):
        assert not (mount / locks.LEASE).read_text().startswith("dead")


def test_a_job_that_was_replaced_writes_nothing_more(mount, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 1000)
    with locks.exclusive(Location.of(mount), print) as folder:
        (mount / locks.LEASE).write_text("replacement 0")
        monkeypatch.setattr(locks, "LEASE_SECONDS", 0)  # As after a long pause.
        with pytest.raises(UserError, match="taken over"):
            (folder / "summary.json").write("{}")
    assert [path.read_text() for path in mount.iterdir()] == ["replacement 0"]


def test_a_disk_with_no_locks_gets_a_lease(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with locks.exclusive(Location.of(tmp_path), print):
        assert (tmp_path / locks.LEASE).exists()
