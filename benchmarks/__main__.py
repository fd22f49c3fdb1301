"""Times resflax beside its peers, and rewrites the tables and the chart in docs/.

Results are saved after each piece, and a piece that is already saved is skipped: run the command again to go on, or
delete the results file to start afresh.
"""

import argparse
import contextlib
import json
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import commands, plan, report
from benchmarks.race import ROOT, WorkerError

RESULTS = ROOT / "benchmarks/results"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the pieces with a matching name")
    parser.add_argument("--again", action="store_true", help="measure those pieces again even if they are saved")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long, even within a piece")
    parser.add_argument(
        "--cifar10", default="cifar10", metavar="SOURCE", help="an .npz copy, where there is no network"
    )
    parser.add_argument("--torch", metavar="PYTHON", help="a Python that has PyTorch (default: this one)")
    parser.add_argument("--keras", metavar="PYTHON", help="a Python that has Keras and TensorFlow (default: this one)")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR", help="save here, and leave the docs")
    parser.add_argument("--rehearse", action="store_true", help="run a GPU's pieces at a tiny size; needs --results")
    parser.add_argument("--report", action="store_true", help="only rewrite the docs from the saved results")
    flags = parser.parse_args()
    if flags.rehearse and flags.results == RESULTS:
        parser.error("a rehearsal's figures mean nothing, so give it --results of its own")
    return flags


class OutOfTimeError(Exception):
    pass


@contextlib.contextmanager
def ending_at(deadline: float) -> Iterator[None]:
    """Interrupt whatever is running at `deadline`. Each piece then ends the processes that it started."""

    def interrupt(*_: object) -> None:
        raise OutOfTimeError

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, min(max(deadline - time.monotonic(), 0.001), 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def measure(flags: argparse.Namespace, cache: str) -> bool:
    """Return whether every piece that was tried succeeded."""
    deadline, succeeded = time.monotonic() + 60 * flags.minutes, True
    machine = commands.probe(cache, "machine")
    name = f"{machine['device']} {machine['precision']} jax {machine['jax']}"
    path = flags.results / (re.sub(r"[^a-z0-9.]+", "-", name.lower()) + ".json")
    results = json.loads(path.read_text()) if path.exists() else {"machine": machine}
    flags.results.mkdir(parents=True, exist_ok=True)
    for name, piece in plan.pieces(results["machine"], vars(flags), flags.cifar10, cache, flags.rehearse):
        if not re.search(flags.only, name) or (name in results and not flags.again):
            continue
        print(name, file=sys.stderr)
        try:
            with ending_at(deadline):
                results[name] = piece()
        except OutOfTimeError:
            print(f"Out of time in {name}. Run the command again to go on.", file=sys.stderr)
            break
        except WorkerError as error:
            print(error, file=sys.stderr)
            succeeded = False
        path.write_text(json.dumps(results, indent=1) + "\n")
    print(report.section(results))
    return succeeded


def main() -> int:
    flags = parse_flags()
    with tempfile.TemporaryDirectory() as cache:
        succeeded = flags.report or measure(flags, cache)
    if flags.results == RESULTS:
        report.write_docs([json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))], ROOT / "docs")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
