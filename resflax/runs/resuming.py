"""`resflax resume`: specifies a run from its own folder, with no config."""

from pathlib import Path

from resflax.config.loading import saved_config
from resflax.data.preparation import Preparation
from resflax.runs.folder import RunFolder
from resflax.runs.location import Location
from resflax.runs.own_data import data_source
from resflax.runs.saved_code import Permission, settings_with_code
from resflax.runs.spec import RunSpec, specify
from resflax.runs.weights import saved_record
from resflax.runtime import hosts


def specify_saved(workdir: str, permission: Permission) -> RunSpec:
    """Gather what the run in `workdir` refers to, from where it found each, or else from the same path as typed."""
    record = hosts.broadcast_from_host0(lambda: saved_record(RunFolder(Location.of(workdir))))
    paths = {name: path for name, path in record.get("paths", {}).items() if Path(path).exists()}
    settings = settings_with_code(record, permission) | {"data.source": data_source(record)}
    settings |= {name: paths[name] for name in ("continue_from", "init_from") if name in paths}
    config_file = permission.config_file or paths.get("config")
    return specify(
        saved_config(settings), config_file=Path(config_file) if config_file else None, rule=Preparation.of(record)
    )
