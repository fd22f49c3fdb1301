"""How resflax's own source differs from its release, and which commit it is.

A fork's edits can change a result, so they count towards a run's identity. An upgrade must not, or no run could resume
after one. `release.json` tells the two apart: it lists a hash of each file as released. `make release` writes it.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from resflax.errors import UserError

PACKAGE = Path(__file__).parents[1]
MANIFEST = Path(__file__).with_name("release.json")
NO_EFFECT = ("__init__.py", "main.py", "cli/", "analysis/", "configs/")
"""Files that cannot change a result. What a config changes is recorded as settings."""


def source_hashes() -> dict[str, str]:
    """Hash each source file as it is on disk. Line endings do not count, since git may convert them."""
    files = {path.relative_to(PACKAGE).as_posix(): path for path in sorted(PACKAGE.rglob("*.py")) if path.is_file()}
    return {
        name: hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
        for name, path in files.items()
        if not name.startswith(NO_EFFECT) and not any(part.startswith(".") for part in name.split("/"))
    }


AT_IMPORT = source_hashes()
"""`import resflax` takes this, before any of the files is loaded."""
_loaded: dict[str, Any] = {}
"""The spec of each module known to have been loaded from the source in `AT_IMPORT`. A reload makes a new one."""


def edits() -> dict[str, str]:
    """Return the hash of each file that differs from the release, as this process loaded it."""
    now = source_hashes()
    for name, digest in AT_IMPORT.items():
        module = sys.modules.get("resflax." + name.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
        if module and now.get(name) == digest:
            _loaded.setdefault(name, module.__spec__)
        elif module and _loaded.get(name) is not module.__spec__:
            raise UserError(f"resflax/{name} has changed since resflax was imported. Restart Python.")
    released = json.loads(MANIFEST.read_bytes())
    return {name: digest for name, digest in AT_IMPORT.items() if digest != released.get(name)}


def commits() -> dict[str, str]:
    """Return the git commits of resflax's clone and of the current folder, where there are any."""
    folders = {"project": Path()} | ({"resflax": PACKAGE.parent} if (PACKAGE.parent / ".git").exists() else {})
    return {name: commit for name, folder in folders.items() if (commit := commit_of(folder))}


def commit_of(folder: Path) -> str | None:
    try:
        result = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return result.stdout.strip()


def manifest() -> str:
    """Return the text of `release.json` for the source as it is."""
    return json.dumps(source_hashes(), indent=0) + "\n"
