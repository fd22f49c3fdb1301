"""Orbax checkpoints, written in the background."""

import copy
import dataclasses
import hashlib
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from resflax.errors import UserError
from resflax.runs.metrics import Row


@dataclasses.dataclass
class Progress:
    """The part of a run's state that lives on the host."""

    history: list[Row] = dataclasses.field(default_factory=list)
    train_seconds: float = 0.0
    best: dict[str, Any] | None = None
    """The weights that have scored best on the validation split."""
    best_epoch: int | None = None


def by_name(tree: Any) -> dict[str, Any]:
    """A tree's arrays under names such as `params.body.head.kernel`, which depend on no library's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def shaped_like(template: Any, arrays: dict[str, Any]) -> Any:
    """The inverse of `by_name`."""
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in by_name(template)])


def weights_sha256(variables: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(by_name(variables).items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()


class Checkpoints:
    """The two newest checkpoints of a run. They hold NumPy arrays, and so open on any device."""

    def __init__(self, folder: epath.PathLike) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(epath.Path(folder, "checkpoints").resolve(), options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Wait for the last save."""
        self._manager.close()

    def wait(self) -> None:
        self._manager.wait_until_finished()

    def newest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, state: Any, progress: Progress) -> None:
        """Start to save `state`, a training state of NumPy arrays, and return without waiting for the disk."""
        record = {key: copy.copy(value) for key, value in vars(progress).items() if key != "best"}
        items = {"state": ocp.args.StandardSave(by_name(state)), "progress": ocp.args.JsonSave(record)}
        if progress.best:
            items["best"] = ocp.args.StandardSave(by_name(progress.best))
        # An epoch's last step can be saved both before and after its scoring, so scoring counts towards the number.
        self._manager.save(int(state.step) + len(progress.history), args=ocp.args.Composite(**items))

    def restore(self, template: Any) -> tuple[Any, Progress]:
        """Read the newest checkpoint into the structure of `template`, and put the state on the device."""
        progress = Progress(**self._read("progress", ocp.args.JsonRestore()))
        if progress.best_epoch:
            progress.best = shaped_like(template.variables, self.arrays("best"))
        return jax.device_put(shaped_like(template, self.arrays("state"))), progress

    def arrays(self, item: str) -> dict[str, np.ndarray]:
        """The newest checkpoint's `state` or `best`, by name."""
        return self._read(item, ocp.args.StandardRestore())

    def _read(self, item: str, how: Any) -> Any:
        try:
            return self._manager.restore(self.newest(), args=ocp.args.Composite(**{item: how}))[item]
        except (OSError, ValueError, KeyError) as error:
            path = self._manager.directory / str(self.newest())
            raise UserError(f"The checkpoint {path} is damaged. Move it away to resume from the one before.") from error
