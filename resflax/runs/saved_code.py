"""Gets back the code that a saved run names. A folder may be a stranger's, so nothing runs unless the user says so."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from resflax.config.fingerprint import fingerprint
from resflax.config.loading import allow_imports_from, flatten, get_config, run_config_file
from resflax.config.settings import code_in
from resflax.config.studies import Study, plan_study
from resflax.config.user_code import is_import_path, is_label
from resflax.errors import UserError
from resflax.runs.identity import Record
from resflax.runs.migration import settings_of


class Permission(NamedTuple):
    """The ways in which the user lets a saved run have its code."""

    trust_code: bool = False
    """Import the paths that the run names, and run the config file that it came from if it was given objects."""
    config_file: str | None = None
    """Take the objects from this config or study."""
    objects: Mapping[str, Any] = {}
    """Use these, by setting."""


def settings_with_code(record: Record, permission: Permission, only: Collection[str] | None = None) -> dict[str, Any]:
    """Return the run's settings with its objects back in place: those of every setting, or `only` of these."""
    settings = settings_of(record)
    needed = {key: code for key, code in code_in(settings).items() if only is None or key in only}
    found = {key: code for key, code in permission.objects.items() if code is not None}
    if unwanted := found.keys() - needed.keys():
        raise UserError(f"The run's {min(unwanted)} is {settings[min(unwanted)]}, which is built in. Leave it out.")
    needed = {key: code for key, code in needed.items() if key not in found}
    file = permission.config_file
    if needed and permission.trust_code and (recorded := record.get("paths", {}).get("config")):
        allow_imports_from(Path(recorded).parent)
        if not file and any(map(is_label, needed.values())) and Path(recorded).is_file():
            file = recorded
    if needed and file:
        found |= code_from(file, needed, record.get("code_fingerprints", {}))
    missing = {key: code for key, code in needed.items() if key not in found}
    if objects := [f"{key}={code}" for key, code in missing.items() if is_label(code)]:
        trust = "--trust-code to run its config file, or " if "config" in record.get("paths", {}) else ""
        raise UserError(
            f"The run was given objects, which are not saved ({', '.join(objects)}). Pass them in again:"
            f" with {trust}--config=FILE, or in Python with load(model=...) or load(block=...)."
        )
    if missing and not permission.trust_code:
        raise UserError(
            f"The run names code of its own ({', '.join(missing.values())})."
            " To import it, pass --trust-code, or trust_code=True in Python."
        )
    groups = {
        pattern: group | {"name": found[key]} if (key := f"optimizer.groups[{pattern}]") in found else group
        for pattern, group in settings["optimizer.groups"].items()
    }
    return {key: found.get(key, value) for key, value in settings.items()} | {"optimizer.groups": groups}


def code_from(file: str, needed: Mapping[str, str], fingerprints: Mapping[str, str]) -> dict[str, Any]:
    """Return what a config file has for the `needed` settings. Among a study's variants, fingerprints choose."""
    is_study = isinstance(run_config_file(file)[1], Study)
    offers = [code_in(flatten(c)) for c in (plan_study(file, {}).configs.values() if is_study else [get_config(file)])]
    found: dict[str, Any] = {}
    for key, saved in needed.items():
        objects = [offer[key] for offer in offers if callable(offer.get(key))]
        if is_import_path(saved) and any(offer.get(key) == saved for offer in offers):
            found[key] = saved
        elif is_label(saved) and objects:
            found[key] = next(
                (code for code in objects if fingerprint(code).digest == fingerprints.get(key)), objects[0]
            )
    return found
