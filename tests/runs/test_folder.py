import json

import pytest

from resflax import UserError
from resflax.config import flatten
from resflax.runs.folder import RunFolder, describe_run
from tests.helpers import tiny

RECORD = describe_run(flatten(tiny()), ("a", "b"), (8, 8, 1), "fingerprint")


@pytest.mark.parametrize(("name", "text"), [("notes.txt", "mine"), ("config.json", "{}"), ("config.json", "[1]")])
def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for workdir in (tmp_path, tmp_path / name):
        with pytest.raises(UserError, match="is not a resflax run"):
            RunFolder(workdir, RECORD)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_second_job_is_refused_until_the_first_ends(tmp_path):
    with RunFolder(tmp_path, RECORD).claim(), pytest.raises(UserError, match="Another job"):
        RunFolder(tmp_path, RECORD).claim().__enter__()
    with RunFolder(tmp_path, RECORD).claim():
        assert (tmp_path / "config.json").exists()


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(RECORD | {"format_version": 2}))
    with pytest.raises(UserError, match="run format 2, which needs a newer resflax"):
        RunFolder(tmp_path, RECORD)


def test_a_setting_added_by_a_later_release_leaves_a_run_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    older = RECORD | {"settings": {key: value for key, value in RECORD["settings"].items() if key != "augment.cutout"}}
    with RunFolder(None, older).claim():
        assert RunFolder(None, RECORD).path == RunFolder(None, older).path


def test_a_workdir_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write to"):
        RunFolder(tmp_path / "file/run", RECORD).claim().__enter__()
