"""`resflax report`: rebuilds the report of a run or a study."""

from resflax.analysis.inspection import gather_details
from resflax.analysis.run_report import write_run_report
from resflax.analysis.study_report import write_study_report
from resflax.config.settings import with_defaults
from resflax.errors import UserError
from resflax.inference.load import settings_of
from resflax.models.weights import shaped_like
from resflax.runs import identity
from resflax.runs.checkpoints import Checkpoints
from resflax.runs.details import Details, load_details
from resflax.runs.display import say
from resflax.runs.folder import Record, RunFolder, read_manifest
from resflax.runs.location import Location
from resflax.runs.own_data import own_data
from resflax.runs.weights import evaluated_weights
from resflax.training.task import Workbench


def main(workdir: str, trust_code: bool) -> None:
    path = Location.of(workdir)
    if (path / "study.json").is_file() and (manifest := read_manifest(path, "study.json", "study", "runs")):
        print(write_study_report(path, manifest))
    else:
        report_run(RunFolder(path), trust_code)
    print(f"The report is {path / 'report.html'}")


def report_run(folder: RunFolder, trust_code: bool) -> None:
    record = folder.record()
    if record is None:
        raise UserError(f"There is no run or study in {folder.path}. Give the folder that `train` or `study` named.")
    details, note = load_details(folder.path), ""
    if not details:
        try:
            details, note = from_checkpoint(folder, record, trust_code)
        except UserError as error:
            note = f"Only the curves can be shown. {error}"
            say(note)
    write_run_report(folder, details=details, note=note)


def from_checkpoint(folder: RunFolder, record: Record, trust_code: bool) -> tuple[Details, str]:
    """Score the newest weights afresh, and say which those were. Unlike a saved `details.npz`, this needs the data."""
    settings = with_defaults(record["settings"])
    if (paths := identity.code_paths(settings)) and not trust_code:
        raise UserError(f"The run names code of its own ({', '.join(paths)}). Pass --trust-code to import it.")
    data, items = own_data(record), Checkpoints(folder.path).restore(say)
    if items is None:
        raise UserError("The run has no checkpoint.")
    if identity.code_fingerprints(settings) != record["code_fingerprints"]:
        raise UserError("The run's own code has been edited since it was trained.")
    config = settings_of(record)
    config.init_from, config.train.freeze = None, None  # The checkpoint has all the weights.
    trainer, finished = Workbench(data).trainer(config), folder.summary() is not None
    weights = shaped_like(trainer.state_shapes().variables, evaluated_weights(items, finished))
    split = "validation" if data.validation and not finished else "test"
    logits = trainer.logits(trainer.devices.put(weights), split)
    step = int(items["state"]["step"])
    note = "" if finished else f"The pictures below the curves show the checkpoint of step {step:,}."
    return gather_details(trainer, weights, split, logits.mean, with_gradients=False), note
