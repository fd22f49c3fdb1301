"""`resflax report`: rebuilds the report of a run or a study."""

from resflax.analysis.notebook import StudyResults
from resflax.analysis.rebuilding import rebuild_run_report
from resflax.analysis.study_report import write_study_report
from resflax.runs.folder import RunFolder, read_manifest
from resflax.runs.location import Location
from resflax.runs.saved_code import Permission


def main(workdir: str, permission: Permission) -> None:
    path = Location.of(workdir)
    if (path / "study.json").is_file() and (manifest := read_manifest(path, "study.json", "study", "runs")):
        print(StudyResults(write_study_report(path, manifest), path))
    else:
        rebuild_run_report(RunFolder(path), permission)
    print(f"The report is {path / 'report.html'}")
