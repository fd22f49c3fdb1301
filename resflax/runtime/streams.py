"""Printing that a run can outlive: its terminal may close, or the `head` that it was piped to may end."""

import os
import threading
from typing import TextIO

from tqdm import tqdm


class ProgressBar(tqdm):
    """tqdm with a lock between threads. Its own, between processes, would start a process to keep track of it."""

    _lock = threading.RLock()


def print_if_open(text: str, stream: TextIO) -> None:
    """Print a line above any progress bar. If nobody is reading any more, drop it and all that follows."""
    try:
        ProgressBar.write(text, file=stream)
        stream.flush()
    except OSError:
        discard(stream)


def discard(stream: TextIO) -> None:
    """Send a stream to nowhere, with what it still holds, which Python would try to flush when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
