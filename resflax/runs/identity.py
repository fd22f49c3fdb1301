"""What makes two runs the same run: their settings, their data, the code that trains them and where they start."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax

from resflax.config.fingerprint import fingerprint
from resflax.config.libraries import is_library
from resflax.config.loading import as_json
from resflax.config.settings import SETTINGS, code_in, defaults
from resflax.config.user_code import is_import_path, package_of, resolve
from resflax.runtime.log import warn

Record = dict[str, Any]
"""The contents of `config.json`."""


def code_fingerprints(settings: Mapping[str, Any]) -> dict[str, str]:
    """Hash the user's code as it is loaded, by the setting that holds it. A path into a library counts as a name.

    This also empties the caches in which that code could live on as it was, or with a global's old value.
    """
    found = {
        key: fingerprint(resolve(code))
        for key, code in code_in(settings).items()
        if not (is_import_path(code) and is_library(package_of(code)))
    }
    for file in sorted({file for code in found.values() for file in code.stale_files}):
        warn(f"{file} has been edited since it was imported, so this is the old code. Reload it to use the new.")
    for function in (function for code in found.values() for function in code.memoised):
        function.cache_clear()
    if found:
        jax.clear_caches()
    return {key: code.digest for key, code in found.items()}


def identity(record: Record) -> dict[str, Any]:
    """Return the parts of a record that affect the result, under the names that messages give them.

    Settings at their defaults are left out, so that a run keeps its identity when a release adds a setting.
    """
    default, settings = as_json(defaults()), as_json(record["settings"])
    changed = {key: value for key, value in settings.items() if key not in SETTINGS or value != default[key]}
    starts = {
        "the run that it continues": record.get("parent_fingerprint"),
        "the weights that it starts from": record.get("init_sha256"),
    }
    return {
        **{key: value for key, value in changed.items() if key not in SETTINGS or SETTINGS[key].identity},
        "the data": record["data_fingerprint"],
        "the list of classes": list(record["class_names"]),
        **{f"the code of {key}": value for key, value in record["code_fingerprints"].items()},
        **{f"resflax/{name}": value for name, value in record.get("resflax_edits", {}).items()},
        **{name: value for name, value in starts.items() if value},
    }


def short_hash(record: Record) -> str:
    return digest(identity(record))[:8]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def differences(saved: Record, wanted: Record) -> list[str]:
    """Name each way in which two records are not the same run."""
    old, new = identity(saved), identity(wanted)
    found = []
    for key in sorted(old.keys() | new.keys()):
        if old.get(key, ...) == new.get(key, ...):
            continue
        if key in SETTINGS:
            was, now = (side.get(key, SETTINGS[key].default) for side in (old, new))
            found.append(f"{key} was {was} and is now {now}")
        else:
            found.append(f"{key} has changed")
    return found


def history_fingerprint(weights_sha256: str, history: list[dict[str, Any]]) -> str:
    """Identify a finished run as one to continue. Its weights alone would not, as they may be an earlier epoch's."""
    return digest([weights_sha256, [{key: row[key] for key in row if key != "train_seconds"} for row in history]])
