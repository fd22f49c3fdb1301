"""Keeps a second job out of a run folder, in a way that a dead job cannot prolong."""

import contextlib
import dataclasses
import errno
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from resflax.errors import UserError
from resflax.runs.location import Location

LOCK, LEASE = ".lock", ".lease"
LEASE_SECONDS = 90.0
"""Longer than the minute for which a bucket mount may serve a stale copy of a file."""
RENEW_SECONDS = 5.0
SETTLE_SECONDS = 2.0
"""Two jobs that both found the lease free have both written it by then, and read the same winner."""


@contextlib.contextmanager
def exclusive(folder: Location, say: Callable[[str], None]) -> Iterator[Location]:
    """Hold `folder`, and give the location through which to write to it."""
    lock = None if folder.in_bucket else os_lock(folder)
    if lock:
        try:
            yield dataclasses.replace(folder, before_change=still_held(folder))
        finally:
            lock.release()
    else:
        with Lease(folder).held(say) as lease:
            yield dataclasses.replace(folder, before_change=lease.require)


def still_held(folder: Location) -> Callable[[], None]:
    """Return a check that the lock file is still the one that was locked.

    A lock follows its file. So once the folder is deleted or renamed, another job can lock a new one at the same path.
    """
    file = Path(folder.path, LOCK)
    locked = file.stat()

    def require() -> None:
        with contextlib.suppress(OSError):
            if os.path.samestat(locked, file.stat()):
                return
        raise UserError(f"{folder} was deleted, moved or replaced while this job trained in it, so it has stopped.")

    return require


def in_use(folder: Location) -> UserError:
    return UserError(f"Another job is training in {folder}. Wait for it, or use another workdir.")


def os_lock(folder: Location) -> filelock.BaseFileLock | None:
    """Take a lock that ends when its process does, or return None on a file system that has no such locks."""
    lock = filelock.FileLock(folder.path + "/" + LOCK, blocking=False, fallback_to_soft=False)
    try:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise in_use(folder) from error
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK):
            return None
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Use another workdir.") from error
    return lock


class Lease:
    """A file that its holder keeps rewriting, with a random name for itself and the time. It lapses when that stops."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._file = folder, folder / LEASE
        self._holder = secrets.token_hex(8).encode()
        self._renewing = threading.Lock()
        self._renewed_at, self._checked_at, self._lost = 0.0, 0.0, False

    @contextlib.contextmanager
    def held(self, say: Callable[[str], None]) -> Iterator["Lease"]:
        self._wait_out(say)
        self._write()
        time.sleep(SETTLE_SECONDS)
        if self._is_anothers():
            raise in_use(self._folder)
        done = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(done,), daemon=True)
        renewer.start()
        try:
            yield self
        finally:
            done.set()
            renewer.join()
            with contextlib.suppress(UserError):  # It will lapse in any case.
                if not self._is_anothers():
                    self._file.remove()

    def require(self) -> None:
        """Raise if another job has replaced this one, as it may after a pause or once the folder has been deleted."""
        if time.time() - self._renewed_at > LEASE_SECONDS / 2:
            self._renew()
        elif time.time() - self._checked_at > SETTLE_SECONDS:  # A replacement waits this long before it writes.
            with self._renewing:
                self._checked_at, self._lost = time.time(), self._lost or self._is_anothers()
        if self._lost:
            raise UserError(f"Another job has taken over {self._folder}, so this one has stopped.")

    def _wait_out(self, say: Callable[[str], None]) -> None:
        found = self._file.read()
        if found is None:
            return
        written = found.partition(b" ")[2]
        # The other machine's clock may be ahead of this one, so never wait for longer than a whole lease.
        left = LEASE_SECONDS - max(time.time() - int(written) / 1e9 if written.isdigit() else 0, 0)
        if left > 0:
            say(f"Waiting up to {left:.0f} s for the last job's lease on {self._folder} to lapse.")
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 5)
            now = self._file.read()
            if now is None and not self._file.is_file():
                return
            if now not in (found, None):
                raise in_use(self._folder)

    def _keep_renewing(self, done: threading.Event) -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(UserError):  # The network may come back. If not, `require` tells of it.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            self._lost = self._lost or self._is_anothers()
            if not self._lost:
                self._write()

    def _write(self) -> None:
        now = time.time_ns()
        self._file.write(b"%s %d" % (self._holder, now))
        self._renewed_at = now / 1e9

    def _is_anothers(self) -> bool:
        """Return True if the lease is another job's, or has vanished because a replacement has been and gone."""
        return not (self._file.read() or b"").startswith(self._holder)
