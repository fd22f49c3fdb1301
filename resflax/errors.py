"""The exceptions that the command line turns into a message and an exit status."""

import errno
import re
import socket
import sysconfig
import traceback
from pathlib import Path

OUTAGE_CODES = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)
"""A mounted bucket or a cluster's file system gives the first three when its server is away."""
OUTAGE_NAME = re.compile("Connect|Disconnect|Timeout|Payload|Proxy")
"""Each HTTP library has exceptions of its own, and they share no base class."""


class UserError(ValueError):
    """A mistake in a setting or a file. The message names the cause and the remedy."""


class OutageError(UserError):
    """A server or a bucket cannot be reached for now. Nothing need change before trying again."""


class DivergedError(FloatingPointError):
    """The loss stopped being finite."""


class GradientMismatchError(AssertionError):
    """A hand-derived gradient differs from `jax.grad`'s."""


class LostProcessError(ConnectionError):
    """Another process of a job on several hosts has died."""


class StoppedError(Exception):
    """Training was asked to stop, and has saved a checkpoint."""


def is_outage(error: BaseException | None) -> bool:
    """Return True if a library's error, or what caused it, tells of a network or a server that is down or busy."""
    if error is None:
        return False
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and 400 <= status < 600:
        return status in (408, 429) or status >= 500
    is_lost = isinstance(error, ConnectionError | TimeoutError | socket.gaierror)
    is_lost |= getattr(error, "errno", None) in OUTAGE_CODES or bool(OUTAGE_NAME.search(type(error).__name__))
    return is_lost or is_outage(error.__cause__)


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to quote within one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def explain(error: BaseException) -> str:
    """Return the first line of `error` and, if it arose in the user's own code, their line as a traceback shows it."""
    frame = users_frame(error)
    return "\n".join([first_line(error), *traceback.format_list([frame] if frame else [])]).rstrip()


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Return the innermost frame of `error` that lies outside Python, resflax and installed packages."""
    frames = traceback.extract_tb(error.__traceback__)
    return next((frame for frame in reversed(frames) if frame.line and not is_installed(frame.filename)), None)


def is_installed(file: str) -> bool:
    """Return True if `file` is part of Python, of resflax or of an installed package."""
    path, homes = Path(file), (Path(__file__).parent, Path(sysconfig.get_path("stdlib")))
    return any(map(path.is_relative_to, homes)) or bool({"site-packages", "dist-packages"} & {*path.parts})
