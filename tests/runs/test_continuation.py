import shutil

import pytest

from resflax import UserError
from tests.helpers import complete, contents, interrupt, tiny, untimed

SPLIT = "data.validation_size=12"


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    complete(tiny(SPLIT), folder)
    return folder


def test_at_a_constant_rate_it_is_the_longer_run_itself_wherever_the_parent_lies(parent, tmp_path):
    before = contents(parent)
    interrupt(tiny(f"continue_from={parent}", "train.epochs=5"), tmp_path / "child", 3)
    moved = shutil.copytree(parent, tmp_path / "moved")
    child = complete(tiny(f"continue_from={moved}", "train.epochs=5"), tmp_path / "child")
    assert untimed(child) == untimed(complete(tiny(SPLIT, "train.epochs=5"), tmp_path / "long"))
    assert contents(parent) == before
    with pytest.raises(UserError, match="the run that it continues has changed"):
        complete(tiny(SPLIT, "train.epochs=5"), tmp_path / "child")


def test_it_may_change_the_rate_and_add_an_average_and_accumulation(parent, tmp_path):
    changes = "train.epochs=4", "optimizer.learning_rate=0.01", "train.average=0.9", "train.accumulate=2"
    summary, history = complete(tiny(f"continue_from={parent}", *changes), tmp_path)
    assert (summary["steps"], len(history), history[-1]["validation_accuracy"]) == (20, 4, 1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epochs=3", "Set it above 3"),
        ("model.shortcuts=False", "model.shortcuts was True and is now False"),
        ("data.validation_size=15", "data.validation_size was 12 and is now 15"),
        ("optimizer.weight_decay=0.1", "whether it has momentum and weight decay"),
        ("continue_from=nowhere", "nowhere holds no run"),
    ],
)
def test_what_cannot_continue_is_refused_and_leaves_the_folder_free(parent, tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        complete(tiny(f"continue_from={parent}", "train.epochs=5", setting), tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_an_unfinished_or_damaged_parent_is_refused(parent, tmp_path):
    interrupt(tiny(SPLIT), tmp_path / "unfinished", 1)
    shutil.copytree(parent, tmp_path / "damaged", ignore=shutil.ignore_patterns("d"))
    for name, message in (("unfinished", "has not finished"), ("damaged", "missing or damaged")):
        with pytest.raises(UserError, match=message):
            complete(tiny(f"continue_from={tmp_path / name}", "train.epochs=5"), tmp_path / "child")
