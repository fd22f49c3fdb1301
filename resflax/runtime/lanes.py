"""Runs commands side by side, each on cores of its own."""

import os
import queue
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import Event


def run_in_lanes(commands: Sequence[list[str]], lanes: int, stop: Event) -> Iterator[tuple[int, str]]:
    """Yield each command's place and standard error as it ends. Setting `stop` ends them all, with SIGTERM."""
    cores, free = sorted(os.sched_getaffinity(0)), queue.SimpleQueue[list[int]]()
    width = len(cores) // lanes
    for lane in range(lanes):
        free.put(cores[lane * width : (lane + 1) * width])

    def run(place: int) -> tuple[int, str]:
        if stop.is_set():
            return place, ""
        os.sched_setaffinity(0, own := free.get())  # This binds the thread alone, and the process inherits from it.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(commands[place], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
            while process.poll() is None:
                if stop.wait(0.1):
                    process.terminate()
                    process.wait()
            free.put(own)
            log.seek(0)
            return place, log.read()

    pool = ThreadPoolExecutor(lanes)
    try:
        for future in as_completed([pool.submit(run, place) for place in range(len(commands))]):
            yield future.result()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown()
