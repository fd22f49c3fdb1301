import sys

import pytest

from resflax import UserError
from resflax.config import user_code
from resflax.config.user_code import code_fingerprint


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "mine/__init__.py": "from .blocks import block",
        "mine/blocks.py": "import json, numpy\nfrom sizes import WIDTH\ndef block():\n    from . import late",
        "mine/late.py": "",
        "mine/unused.py": "",
        "sizes.py": "WIDTH = 1",
    }
    (tmp_path / "mine").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(user_code, "_first_seen", {})
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("mine", "mine.blocks", "sizes"):
        del sys.modules[name]


@pytest.mark.parametrize("path", ["mine:block", "mine.blocks.block"])
@pytest.mark.parametrize("edited", ["mine/blocks.py", "mine/late.py", "sizes.py", "mine/unused.py"])
def test_the_fingerprint_covers_what_the_code_imports(project, path, edited, monkeypatch):
    before = code_fingerprint(path)
    with (project / edited).open("a") as file:
        file.write("\nCHANGED = True")
    if edited != "mine/unused.py":
        with pytest.raises(UserError, match="edited since it was imported"):
            code_fingerprint(path)
    monkeypatch.setattr(user_code, "_first_seen", {})  # As in a new process.
    assert (code_fingerprint(path) == before) == (edited == "mine/unused.py")
