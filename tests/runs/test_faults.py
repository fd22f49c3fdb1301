"""Whatever happens to a run's folder, the same command ends with the same result."""

import errno
import itertools
import resource
import shutil
import subprocess
import threading

import pytest
from fsspec.implementations.local import LocalFileSystem

from resflax import UserError
from resflax import experiment as train
from resflax.runs.location import Location
from tests.helpers import PROGRAM, complete, interrupt, logged, on_disk, saved_state, tiny, tiny_flags, untimed

CONFIG = tiny("train.epochs=2")


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """It would take most of the time."""
    monkeypatch.setattr(train, "write_run_report", lambda *_: None)


@pytest.fixture
def expected(tmp_path):
    return untimed(complete(CONFIG, tmp_path / "whole"))


@pytest.fixture
def stopped(tmp_path):
    """A run with checkpoints 2 and 4."""
    interrupt(CONFIG, tmp_path / "run", 2)
    interrupt(CONFIG, tmp_path / "run", 2)
    return tmp_path / "run"


def test_a_kill_after_any_change_to_the_folder_loses_nothing(tmp_path, monkeypatch, expected):
    copies, one_at_a_time = [], threading.RLock()

    def copying(change):
        def changed(self, path, *args):
            with one_at_a_time:
                change(self, path, *args)
                copies.append(shutil.copytree(tmp_path / "run", tmp_path / f"copy{len(copies)}"))

        return changed

    for calls in (2, 2):
        interrupt(CONFIG, tmp_path / "run", calls)
    with monkeypatch.context() as patches:
        patches.setattr(Location, "write", copying(Location.write))
        patches.setattr(LocalFileSystem, "rm_file", copying(LocalFileSystem.rm_file))
        complete(CONFIG, tmp_path / "run")
    assert len(copies) > 20
    for copy in copies:
        complete(CONFIG, copy)
        assert untimed(on_disk(copy)) == expected
        assert [step for step, _ in logged(copy, "train/loss")] == [6, 12]


def test_a_real_sigkill_leaves_no_lock_and_the_same_result(tmp_path):
    flags = tiny_flags(tmp_path, "checkpoint.every_seconds=0")
    with subprocess.Popen(
        [*PROGRAM, f"--workdir={tmp_path}/run", *flags], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "train loss" in line)
        process.kill()
    assert not (tmp_path / "run/summary.json").exists()
    for name in ("run", "whole"):
        subprocess.run([*PROGRAM, f"--workdir={tmp_path}/{name}", *flags[:-1]], check=True)
    assert untimed(on_disk(tmp_path / "run")) == untimed(on_disk(tmp_path / "whole"))


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9], lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], lambda data: b""],
    ids=["truncated", "one bit", "emptied"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(stopped, expected, damage, capsys):
    largest = max((stopped / "checkpoints/4/state").rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(damage(largest.read_bytes()))
    assert untimed(complete(CONFIG, stopped)) == expected
    log = capsys.readouterr().err
    assert "checkpoints/4 is damaged in state/" in log
    assert "Resuming from step 2." in log
    assert sorted(path.name for path in (stopped / "checkpoints").iterdir()) == ["14", "2"]


def test_with_every_checkpoint_damaged_the_run_starts_again(stopped, expected, capsys):
    (stopped / "checkpoints/2/checksums.json").write_text("{")
    (stopped / "checkpoints/4/checksums.json").unlink()  # As the first release saved them.
    shutil.rmtree(stopped / "checkpoints/4/state/ocdbt.process_0")
    assert untimed(complete(CONFIG, stopped)) == expected
    assert "Going back to the start" in capsys.readouterr().err


@pytest.mark.parametrize(("code", "cause"), [(errno.ENOSPC, "No space left"), (errno.EROFS, "Read-only")])
@pytest.mark.parametrize("room", [0, 8])
def test_a_full_or_read_only_disk_is_named_and_the_last_checkpoint_stays(
    stopped, expected, monkeypatch, code, cause, room
):
    writes, write = itertools.count(), LocalFileSystem.pipe_file

    def failing(self, path, data):
        fails = next(writes) >= room
        write(self, path, data[:1] if fails else data)
        if fails:
            raise OSError(code, cause)

    with monkeypatch.context() as patches:
        patches.setattr(LocalFileSystem, "pipe_file", failing)
        with pytest.raises(UserError, match=f"Cannot write {stopped}/.*: {cause}"):
            complete(CONFIG, stopped)
    assert saved_state(stopped)["step"] == 4
    assert list(stopped.rglob("*.partial")) == []
    assert untimed(complete(CONFIG, stopped)) == expected


def test_a_full_scratch_folder_is_named(stopped):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot stage a checkpoint .* set TMPDIR"):
            interrupt(CONFIG, stopped, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_state(stopped)["step"] == 4


def test_a_run_resumes_from_another_path_with_pattern_characters_in_it(stopped, expected):
    assert untimed(complete(CONFIG, stopped.rename(stopped.with_name("a [b]*::c")))) == expected


@pytest.mark.parametrize("method", ["info", "ls", "cat_file"])
def test_a_passing_read_error_is_not_taken_for_damage(stopped, monkeypatch, method):
    real = getattr(LocalFileSystem, method)

    def failing(self, path, **options):
        if "checkpoints/4/" in str(path):
            raise OSError(errno.EIO, "Input/output error")
        return real(self, path, **options)

    monkeypatch.setattr(LocalFileSystem, method, failing)
    with pytest.raises(UserError, match="Input/output error"):
        complete(CONFIG, stopped)


def test_a_users_copy_of_a_checkpoint_is_kept(stopped):
    shutil.copytree(stopped / "checkpoints/2", stopped / "checkpoints/2.keep")
    complete(CONFIG, stopped)
    assert sorted(path.name for path in (stopped / "checkpoints").iterdir()) == ["14", "2.keep", "4"]
