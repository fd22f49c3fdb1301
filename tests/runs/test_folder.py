import json

import pytest

from resflax import UserError
from resflax.runs.folder import RunFolder
from resflax.runs.identity import short_hash
from resflax.runs.location import Location
from resflax.runs.spec import specify
from tests.helpers import DATA, tiny


@pytest.fixture(scope="module")
def record():
    return specify(tiny(), DATA).record


def folder_at(path):
    return RunFolder(Location.of(path))


@pytest.mark.parametrize(("name", "text"), [("notes.txt", "mine"), ("config.json", "{}"), ("config.json", "[1]")])
def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, record, name, text):
    (tmp_path / name).write_text(text)
    for workdir in (tmp_path, tmp_path / name):
        with pytest.raises(UserError, match="is not a resflax run"):
            folder_at(workdir).require_same_run(record)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_what_a_killed_start_leaves_does_not_count(tmp_path):
    for name in (".lock", ".config.json.1a2b.partial", "config.json"):
        (tmp_path / name).touch()
    assert folder_at(tmp_path).record() is None


def test_a_second_job_is_refused_until_the_first_ends(tmp_path, record):
    first, second = (folder_at(tmp_path) for _ in range(2))
    with first.claim(print), pytest.raises(UserError, match="Another job"):
        second.claim(print).__enter__()
    with second.claim(print):
        second.begin(record, 0, {})
    assert (tmp_path / "config.json").exists()


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="run format 2, which needs a newer resflax"):
        folder_at(tmp_path).record()


def test_a_setting_added_by_a_later_release_leaves_a_run_as_it_was(record):
    older = record | {"settings": {key: value for key, value in record["settings"].items() if key != "augment.cutout"}}
    del older["parent_sha256"]
    assert short_hash(record) == short_hash(older)


@pytest.mark.parametrize(("workdir", "message"), [("{}/file/run", "Cannot write to"), ("nowhere://a", "Cannot open")])
def test_a_workdir_that_cannot_be_made_is_named(tmp_path, workdir, message):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=message):
        folder_at(workdir.format(tmp_path)).claim(print).__enter__()
