"""Stopping a run from outside."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """Turn Ctrl-C, SIGTERM or SIGHUP into a request to save and stop. A second Ctrl-C stops at once.

    A second SIGTERM changes nothing, because a scheduler and the shell that it started may each send one.
    """
    stop = threading.Event()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
        previous[signal.SIGHUP] = signal.getsignal(signal.SIGHUP)

    def request_stop(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, previous[signal.SIGINT])

    for number in previous:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
