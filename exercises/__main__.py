"""Checks answers to the problem set, or trains a network on them. It exits with 1 if any answer is wrong."""

import argparse
import sys
from pathlib import Path

from exercises.cases import PROBLEMS
from exercises.check import builds_on, check, load
from exercises.train import train

CNN = "p10_cnn"


def report(answers: Path, problems: list[str]) -> bool:
    """Print each function's fault, and return True if there is none."""
    solved = 0
    for problem in problems:
        faults = dict(check(answers, problem))
        solved += not any(faults.values())
        print(f"{problem}.py", *(f"  {name}: {fault or 'Right.'}" for name, fault in faults.items()), sep="\n")
        for earlier in builds_on(answers, problem) if any(faults.values()) else ():
            if any(fault for _, fault in check(answers, earlier)):
                print(f"  It imports from {earlier}.py, which does not pass yet. That may be the cause.")
    print(f"Solved {solved} of {len(problems)}.")
    return solved == len(problems)


def main(argv: list[str] | None = None) -> int:
    numbered = {str(number): problem for number, problem in enumerate(PROBLEMS, 1)}
    parser = argparse.ArgumentParser(prog="python -m exercises", description=__doc__)
    parser.add_argument("what", nargs="*", help="the problems' numbers (default: all), or `train`")
    parser.add_argument("--answers", type=Path, default=Path(__file__).parent / "problems", help="a folder of answers")
    flags = parser.parse_args(argv)
    if missing := [problem for problem in PROBLEMS if not (flags.answers / f"{problem}.py").is_file()]:
        parser.error(f"{flags.answers} has no {missing[0]}.py. Give a copy of the folder `problems`")
    if flags.what == ["train"]:
        if not report(flags.answers, [CNN]):
            return 1
        print("Training should take under a minute. If it is slower, look for a loop over images or pixels.")
        train(load(flags.answers, CNN))
        return 0
    if unknown := [word for word in flags.what if word.lstrip("0") not in numbered]:
        parser.error(f"there is no problem {unknown[0]}. Give numbers from 1 to {len(numbered)}, or `train` alone")
    return 0 if report(flags.answers, [numbered[word.lstrip("0")] for word in flags.what or numbered]) else 1


if __name__ == "__main__":
    sys.exit(main())
