"""Reads the records of releases up to 0.3.0, which split images by exact copies and hashed the user's source files."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from resflax.config.loading import as_json
from resflax.config.settings import code_in, with_defaults
from resflax.config.user_code import is_import_path
from resflax.runs.identity import Record


def settings_of(record: Record) -> dict[str, Any]:
    """Return a value for every setting, with which the run's data is split as it was."""
    earlier: dict[str, Any] = (
        {} if "preparation" in record else {"data.fit": "crop", "data.subjects": False, "data.near_copies": False}
    )
    # Up to 0.4.0, no table was read, and a validation folder never stood in for a test folder.
    earlier |= {} if "data.tables" in record["settings"] else {"data.tables": False, "data.test": "held_out"}
    return with_defaults(earlier | record["settings"])


def migrated(saved: Record, wanted: Record, parent_fingerprint: str | None = None) -> Record:
    """Return `saved` in today's terms, to be compared with `wanted`.

    Code whose source files are unchanged takes its fingerprint from `wanted`. `parent_fingerprint` is that of the run
    that `saved` continues, if it is still there. Failing that, the parent is known only by its weights.
    """
    if "resflax_edits" in saved:
        return saved
    paths, wanted_paths = (code_in(with_defaults(as_json(record["settings"]))) for record in (saved, wanted))
    # Only a path that the user names too is looked up, because the folder may be a stranger's.
    unchanged = {
        key: digest
        for key, digest in wanted["code_fingerprints"].items()
        if is_import_path(paths.get(key)) and paths[key] == wanted_paths[key]
        if saved["code_fingerprints"].get(paths[key]) == source_hash(paths[key])
    }
    parent = saved.get("parent_sha256")
    if parent and parent == wanted.get("parent_sha256"):
        parent = parent_fingerprint or wanted["parent_fingerprint"]
    return saved | {"code_fingerprints": unchanged, "resflax_edits": {}, "parent_fingerprint": parent}


def source_hash(path: str) -> str:
    """Hash the source of the module that `path` names, and of the user's other modules that it imports."""
    named = path.partition(":")[0] if ":" in path else path.rpartition(".")[0]
    package = named.partition(".")[0]
    sources: dict[str, str] = {}
    pending = [named]
    while pending:
        name = pending.pop()
        spec = None if name in sources else find_users_module(name, package)
        if spec and spec.origin and spec.origin.endswith(".py"):
            sources[name] = importlib.util.decode_source(Path(spec.origin).read_bytes())
            pending += imported_by(sources[name], spec.parent or "")
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def imported_by(source: str, package: str) -> Iterator[str]:
    """Yield the names in `source`'s import statements that could be modules."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def find_users_module(name: str, package: str) -> ModuleSpec | None:
    """Locate `name` if it is in the user's `package` or is uninstalled code, and not if it is in a library."""
    top = name.partition(".")[0]
    if top in {*sys.stdlib_module_names, "resflax"}:
        return None
    try:
        root = importlib.util.find_spec(top)
        installed = root is not None and {"site-packages", "dist-packages"} & set(Path(root.origin or "").parts)
        return None if installed and top != package else importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
