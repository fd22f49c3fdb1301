"""Gets one file from servers that may be slow, busy or apt to drop the connection."""

import hashlib
import queue
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import requests
import urllib3

from resflax.errors import OutageError, UserError, is_outage
from resflax.runtime.log import say

PATIENCE_SECONDS = 12
"""With no answer from any server in this time, there is taken to be no network."""
STALL_SECONDS = 30
PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)
"""The seconds to wait after each round of tries that brought nothing new. After the last, it gives up."""
REPORT_SECONDS = 10
SLOW_BYTES_PER_SECOND = 500_000
"""A slower server gives way, once, to one that has not been tried."""


class File(NamedTuple):
    name: str
    urls: Sequence[str]
    """Addresses of the same bytes, in the order in which to try them."""
    size: int | None = None
    sha256: str | None = None


class WrongFileError(Exception):
    """A server has other bytes than were published."""


def transfer(file: File, folder: Path) -> Path:
    """Download `file` into `folder`, going on from any part that an earlier try or an earlier job left there."""
    folder.mkdir(parents=True, exist_ok=True)
    if cause := unreachable(file.urls):
        raise OutageError(cause)
    # Each server has its own part, so that wrong bytes from one cannot spoil another's.
    parts = {url: folder / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.part" for url in file.urls}
    urls, untried, causes = list(file.urls), list(file.urls), {}
    furthest, pauses = 0, iter(PAUSES)
    while urls:
        for url in sorted(urls, key=lambda url: -size_of(parts[url])):
            untried = [other for other in untried if other != url]
            try:
                if receive(file, url, parts[url], may_give_way=bool(untried)):
                    whole = parts[url].replace(folder / file.name)
                    for part in parts.values():
                        part.unlink(missing_ok=True)
                    return whole
            except (requests.RequestException, urllib3.exceptions.HTTPError, WrongFileError) as error:
                causes[url] = cause_of(error)
                say(f"{url}: {causes[url]}.")
                if not is_passing(error):
                    urls.remove(url)
                    parts[url].unlink(missing_ok=True)
        if (received := sum(size_of(part) for part in parts.values())) > furthest:
            furthest, pauses = received, iter(PAUSES)
        elif urls:
            if (pause := next(pauses, None)) is None:
                raise OutageError(causes[urls[0]])
            time.sleep(pause)
    raise UserError(causes[file.urls[0]])


def receive(file: File, url: str, part: Path, may_give_way: bool) -> bool:
    """Add the rest of the file to `part`, and verify it. Return False if this server gave way for being slow."""
    done = size_of(part)
    if done != file.size:
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
        with requests.get(url, headers=headers, stream=True, timeout=STALL_SECONDS) as response:
            response.raise_for_status()
            done = done if response.status_code == 206 else 0  # Some servers can only start at the beginning.
            say(f"Downloading {url}" + (f", from {done / 1e6:,.1f} MB on" if done else ""))
            reported, reported_at = done, time.monotonic()
            with part.open("ab" if done else "wb") as output:
                while block := response.raw.read1(2**20):
                    done += output.write(block)
                    if file.size is not None and done > file.size:
                        raise WrongFileError
                    if (seconds := time.monotonic() - reported_at) >= REPORT_SECONDS:
                        rate, total = (done - reported) / seconds, f" of {file.size / 1e6:,.1f}" if file.size else ""
                        say(f"{file.name}: {done / 1e6:,.1f}{total} MB, at {rate / 1e6:.2f} MB/s")
                        reported, reported_at = done, time.monotonic()
                        if may_give_way and rate < SLOW_BYTES_PER_SECOND:
                            return False
            if file.size and done < file.size and "Content-Length" not in response.headers:
                raise urllib3.exceptions.ProtocolError  # With no length given, a lost connection looks like the end.
    if file.sha256 and sha256_of(part) != file.sha256:
        raise WrongFileError
    return True


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_passing(error: Exception) -> bool:
    """Return True for a failure that another try may not meet."""
    if isinstance(error, requests.HTTPError):
        return is_outage(error)
    return not isinstance(error, WrongFileError | requests.exceptions.SSLError | requests.TooManyRedirects)


def cause_of(error: Exception) -> str:
    if isinstance(error, WrongFileError):
        return (
            "the server's file has the wrong checksum. Its owner may have changed it, so fetching it again will not"
            " help, but a newer tensorflow-datasets may know the new file"
        )
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate cannot be verified"
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return f"the server sent nothing for {STALL_SECONDS} seconds"
    return "the connection was lost" if was_connected(error) else "there is no connection to the server"


def was_connected(error: Exception) -> bool:
    """Return False if the server's name was not found, or neither it nor a proxy took the connection."""
    never_began = any(isinstance(cause, urllib3.exceptions.MaxRetryError) for cause in error.args)
    return not never_began or isinstance(error, requests.exceptions.SSLError)


def unreachable(urls: Sequence[str]) -> str | None:
    """Say why none of `urls` shows any sign of life, or return None as soon as one does."""
    signs: queue.Queue[bool] = queue.Queue()

    def ask(url: str) -> None:
        try:
            requests.head(url, timeout=2 * PATIENCE_SECONDS)
            signs.put(True)
        except requests.RequestException as error:
            signs.put(was_connected(error))

    refusals, tries = 0, 3
    for _ in range(tries):
        deadline = time.monotonic() + PATIENCE_SECONDS / tries
        for url in urls:  # In threads, because no timeout covers looking up a host's name.
            threading.Thread(target=ask, args=(url,), daemon=True).start()
        while (left := deadline - time.monotonic()) > 0 and refusals < tries * len(urls):
            try:
                if signs.get(timeout=left):
                    return None
                refusals += 1
            except queue.Empty:
                break
    if refusals:
        return "there is no connection to the server"
    return f"the server gave no answer in {PATIENCE_SECONDS} seconds"
