"""Kills a run at random moments, runs the same command again, and compares it with an undisturbed run.

python -m benchmarks.kills 50
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# It saves after every step, so that kills land in the middle of a save.
SETTINGS = "data.train_size=640 data.test_size=256 train.epochs=3 model.dropout=0.1 checkpoint.every_seconds=0"


def start(folder: Path) -> subprocess.Popen[str]:
    """Return once the run has its folder. Until then a kill can break nothing."""
    environment = os.environ | {"TMPDIR": str(folder.parent)}  # For the scratch folders that the kills leave.
    flags = [f"--config.{setting}" for setting in (*SETTINGS.split(), "deterministic=True")]
    command = [sys.executable, "-m", "resflax.main", f"--workdir={folder}", *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment)
    assert process.stderr
    process.stderr.readline()
    return process


def finish(folder: Path) -> tuple[float, str, list[Any]]:
    """The seconds that it took, its log, and all that must not depend on interruptions."""
    process, started = start(folder), time.monotonic()
    _, log = process.communicate()
    if process.returncode:
        sys.exit(log)
    rows = [json.loads(line) | {"train_seconds": 0} for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return time.monotonic() - started, log, [json.loads((folder / "summary.json").read_text())["weights_sha256"], rows]


def main(trials: int) -> int:
    same = mid_save = done = 0
    with tempfile.TemporaryDirectory() as scratch:
        finish(Path(scratch, "cold"))
        seconds, _, expected = finish(Path(scratch, "warm"))
        while done < trials:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            process = start(folder)
            time.sleep(random.uniform(0, seconds))
            process.kill()
            process.communicate()
            if not (folder / "summary.json").exists():  # A kill that came too late proves nothing.
                _, log, found = finish(folder)
                done, same, mid_save = done + 1, same + (found == expected), mid_save + ("is incomplete" in log)
    print(f"{same} of {trials} killed runs ended as the undisturbed one. {mid_save} had left half a checkpoint.")
    return int(same != trials)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
