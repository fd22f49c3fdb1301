"""Runs one peer on one case in a process of its own, so that peers share no threads, allocator or memory count.

It answers each line of standard input (`train`, `infer` or `memory`) with a line of JSON.
"""

import importlib
import json
import os
import resource
import sys
import time
from pathlib import Path

from benchmarks.cases import CASES


def main(module: str, case: str, batches: int, options: dict[str, object]) -> None:
    # Keep standard output for answers, whatever a framework prints.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        runner = importlib.import_module(f"benchmarks.peers.{module}").prepare(CASES[case], batches, **options)
    except ModuleNotFoundError as error:
        print(json.dumps({"skipped": f"{error.name} is not installed"}), file=answers)
        return
    versions = {name: sys.modules[name].__version__ for name in runner.libraries}
    print(json.dumps({"parameters": runner.parameters, "versions": versions}), file=answers)
    for line in sys.stdin:
        if line.strip() == "memory":
            answer: float = runner.device_peak_bytes() or host_peak_bytes()
        else:
            started = time.perf_counter()
            getattr(runner, line.strip())()
            answer = time.perf_counter() - started
        print(answer, file=answers)


def host_peak_bytes() -> int:
    """Linux's `ru_maxrss` starts from the parent's size, so read this process's own mark where there is one."""
    status = Path("/proc/self/status")
    if status.exists() and "VmHWM:" in status.read_text():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
