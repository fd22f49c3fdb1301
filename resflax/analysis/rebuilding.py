"""Writes a run's report again from its folder, whether or not the run has finished."""

from resflax import hardware
from resflax.analysis.inspection import compiled_look, gather_details, with_training_sample
from resflax.analysis.run_report import write_run_report
from resflax.errors import UserError
from resflax.inference.load import from_run
from resflax.models.anatomy import list_layers
from resflax.models.weights import Weights
from resflax.runs.checkpoints import Checkpoints
from resflax.runs.details import Details, load_details
from resflax.runs.folder import RunFolder
from resflax.runs.identity import Record
from resflax.runs.own_data import own_data
from resflax.runs.saved_code import Permission
from resflax.runs.weights import evaluated_weights
from resflax.runtime.log import warn


def rebuild_run_report(folder: RunFolder, permission: Permission) -> None:
    record = folder.record()
    if record is None:
        raise UserError(f"There is no run or study in {folder.path}. Give the folder that `train` or `study` named.")
    details, note = load_details(folder.path), ""
    if not details:
        try:
            details, note = from_checkpoint(folder, record, permission)
        except UserError as error:
            note = f"Only the curves can be shown. {error}"
            warn(note)
    write_run_report(folder, details=details, note=note)


def from_checkpoint(folder: RunFolder, record: Record, permission: Permission) -> tuple[Details, str]:
    """Evaluate the newest weights, and say which those were. Unlike a saved `details.npz`, this needs the data."""
    hardware.share_gpu()
    hardware.prepare_process()
    items, finished = Checkpoints(folder.path).restore(warn), folder.summary() is not None
    if items is None:
        raise UserError("The run has no checkpoint.")
    classifier = from_run(folder, Weights.of(record, evaluated_weights(items, finished)), permission)
    data, network = own_data(record), classifier.network
    split = "validation" if data.validation and not finished else "test"
    if not len(data.splits()[split].labels):
        data, split = with_training_sample(data), "train"
    logits = classifier.view_logits(data.splits()[split].images).mean
    layers = list_layers(network, data.image_shape, len(data.class_names))
    note = "" if finished else f"The pictures below the curves show the checkpoint of step {items['state']['step']:,}."
    look = compiled_look(network, hardware.detect())
    return gather_details(look, classifier.variables, data, split, logits, layers), note
