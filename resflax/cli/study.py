"""`resflax study`: trains every variant with every seed, and prints the comparison."""

from resflax.config.studies import Plan
from resflax.runs.folder import Workdir
from resflax.runtime.signals import stop_on_signal
from resflax.study import run_plan


def main(plan: Plan, workdir: Workdir, shard: tuple[int, int], command: str, argv: list[str] | None) -> None:
    results = run_plan(plan, workdir, shard=shard, signals=stop_on_signal(), command=command, argv=argv)
    print(results)
    print(f"The report is {results.workdir}/report.html")
