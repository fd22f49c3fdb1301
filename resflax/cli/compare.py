"""`resflax compare`: prints how runs differ, and writes a report with their curves."""

from resflax.analysis.comparison import compare
from resflax.runs.folder import Workdir


def main(runs: list[str], workdir: Workdir) -> None:
    comparison = compare(runs, workdir)
    print(comparison)
    print(f"The report is {comparison.workdir}/report.html")
