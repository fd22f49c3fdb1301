"""Keeps a CPU's freed memory for the next step, and gives back what that step can no longer use. It needs glibc."""

import ctypes
import platform

import psutil

SLACK = 2**28
"""The bytes by which a process may grow from one step to another before its heap is trimmed."""


class Heap:
    def __init__(self) -> None:
        self._libc: ctypes.CDLL | None = None
        self._settled: int | None = None

    def keep_freed_memory(self) -> None:
        """By default glibc hands a step's activations back, and the next step pays a page fault for every 4 KiB."""
        if platform.libc_ver()[0] != "glibc":
            return
        self._libc = ctypes.CDLL(None)
        # Fast bins go too: their small blocks split the kept one.
        max_fast, trim_threshold, mmap_max, arena_max = 1, -1, -4, -8
        for parameter, value in ((max_fast, 0), (trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            self._libc.mallopt(parameter, value)

    def trim_if_grown(self) -> None:
        """Call this between steps. Once a small block has split the kept one, a step takes another beside it."""
        if self._libc is None:
            return
        resident = psutil.Process().memory_info().rss
        if self._settled is None:
            self._settled = resident
        elif resident > self._settled + SLACK:
            self._libc.malloc_trim(0)
            self._settled = None


HEAP = Heap()
