"""Work that runs in threads ahead of the code that needs it."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead[T, R](function: Callable[[T], R], items: Iterable[T], lead: int) -> Generator[R, None, None]:
    """Map `function` in threads, with no more than `lead` later results in the making at once."""
    pool = ThreadPoolExecutor(min(lead, CORES))
    waiting: collections.deque[Future[R]] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > lead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
