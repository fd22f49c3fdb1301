"""What makes two runs the same run."""

import hashlib
import json
from typing import Any

from resflax.config import user_code
from resflax.config.settings import NOT_IDENTITY, SETTINGS, is_import_path

CODE_SETTINGS = ("model.name", "model.block", "loss.name", "optimizer.name")


def code_paths(settings: dict[str, Any]) -> list[str]:
    """Everything that the settings name by import path."""
    in_groups = [group.get("name") for group in settings["optimizer.groups"].values()]
    return list(filter(is_import_path, [*(settings[key] for key in CODE_SETTINGS), *in_groups]))


def code_fingerprints(settings: dict[str, Any]) -> dict[str, str]:
    return {path: user_code.code_fingerprint(path) for path in code_paths(settings)}


def identity(record: dict[str, Any]) -> dict[str, Any]:
    """The parts of a `config.json` that affect the result.

    Settings at their defaults are left out, so that a run keeps its identity when a release adds a setting.
    """
    defaults, settings = as_json({key: default for key, (default, _) in SETTINGS.items()}), as_json(record["settings"])
    changed = {key: value for key, value in settings.items() if key not in NOT_IDENTITY and value != defaults.get(key)}
    code = {f"the code of {path}": digest for path, digest in record["code_fingerprints"].items()}
    return {
        **changed,
        "the data": record["data_fingerprint"],
        "the list of classes": list(record["class_names"]),
        **code,
        **({"the run that it continues": parent} if (parent := record.get("parent_sha256")) else {}),
        **({"the weights that it starts from": start} if (start := record.get("init_sha256")) else {}),
    }


def as_json(value: Any) -> Any:
    """`value` as it would be read back from a file, where tuples are lists."""
    return json.loads(json.dumps(value))


def short_hash(record: dict[str, Any]) -> str:
    return digest(identity(record))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def differences(saved: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Name each way in which two records are not the same run."""
    old, new = identity(saved), identity(wanted)
    found = []
    for key in sorted(old.keys() | new.keys()):
        if key in SETTINGS:
            was, now = (side.get(key, SETTINGS[key][0]) for side in (old, new))
            found += [f"{key} was {was} and is now {now}"] * (was != now)
        elif old.get(key) != new.get(key):
            found.append(f"{key} has changed")
    return found
