"""The weights in a run folder: the final ones, and those of any epochs that were kept."""

from typing import Any

from resflax.config.kinds import whole
from resflax.config.loading import accepted
from resflax.data.dataset import list_some
from resflax.errors import UserError
from resflax.models.weights import Arrays, Weights, read_safetensors, weights_sha256
from resflax.runs.folder import RunFolder
from resflax.runs.identity import Record
from resflax.runs.location import Location
from resflax.runtime.log import warn

FILE = "weights.safetensors"


def weights_file(folder: Location, epoch: int | None = None) -> Location:
    return folder / (FILE if epoch is None else f"epochs/{epoch}.safetensors")


def save_weights(folder: Location, weights: Weights, epoch: int | None = None) -> None:
    """Save the run's final weights, or those of an `epoch` that is kept."""
    weights_file(folder, epoch).write(weights.to_bytes())


def kept_epochs(folder: Location) -> list[int]:
    stems = (name.removesuffix(".safetensors") for name in (folder / "epochs").names())
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def load_kept(folder: RunFolder, epoch: int) -> Weights:
    """Return the weights at the end of `epoch`. The run need not have finished."""
    record, kept = saved_record(folder), kept_epochs(folder.path)
    if accepted("epoch", epoch, whole(0)) not in kept:
        if epoch == (folder.summary() or {}).get("epoch"):
            return load_weights(folder)
        has = f"only {list_some([*map(str, kept)], most=12)}" if kept else "none"
        raise UserError(f"{folder.path} did not keep epoch {epoch}. It kept {has}. Choose them with checkpoint.keep.")
    file = weights_file(folder.path, epoch)
    return Weights.of(record, read_safetensors(file.read() or b"", file)[0])


def evaluated_weights(items: dict[str, dict[str, Any]], finished: bool) -> Arrays:
    """Pick a checkpoint's weights: a finished run's best on validation, or else any average, or else the last."""
    if finished and "best" in items:
        return items["best"]
    prefix = "average." if any(name.startswith("average.") for name in items["state"]) else "variables."
    return {name.removeprefix(prefix): x for name, x in items["state"].items() if name.startswith(prefix)}


def saved_record(folder: RunFolder) -> Record:
    """Return the run's `config.json`, and refuse a folder that has none."""
    if not (record := folder.record()):
        raise UserError(
            f"There is no run in {folder.path}. Give the folder that `train` named, or a published model's"
            " whole name, such as timm/resnet18.a1_in1k."
        )
    return record


def load_weights(folder: RunFolder) -> Weights:
    """Return the weights that a finished run reported. If their file is not those, its last checkpoint has them too."""
    record, summary = saved_record(folder), folder.summary()
    if not summary:
        raise UserError(f"{folder.path} has not finished. Run its own command again first, or `resflax resume`.")
    file, content = weights_file(folder.path), weights_file(folder.path).read()
    try:
        arrays = read_safetensors(content or b"", file)[0]
    except UserError:
        arrays = {}
    if weights_sha256(arrays) != summary["weights_sha256"]:
        from resflax.runs.checkpoints import Checkpoints  # Orbax is slow to import.

        items = Checkpoints(folder.path).restore(warn)
        arrays = evaluated_weights(items, finished=True) if items else {}
        other = " To use the file as it is, give its own path in place of the folder's." if content else ""
        if weights_sha256(arrays) != summary["weights_sha256"]:
            raise UserError(
                f"The weights that {folder.path} scored are missing or damaged. Copy the folder again.{other}"
            )
        if content:
            warn(f"{file} differs from the weights that the run scored, so those in its checkpoint are used.{other}")
    return Weights.of(record, arrays)
