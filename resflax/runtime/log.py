"""Messages for the person who is watching. They go through the `resflax` logger, from the first process only."""

import logging
import sys

from resflax.runtime import hosts
from resflax.runtime.streams import print_if_open


class AboveProgressBar(logging.Handler):
    """Prints to standard error or, since a notebook colours that as a failure, to a cell's standard output."""

    def emit(self, record: logging.LogRecord) -> None:
        is_plain = in_notebook() and record.levelno < logging.WARNING
        print_if_open(record.getMessage(), sys.stdout if is_plain else sys.stderr)


logger = logging.getLogger("resflax")
logger.addHandler(AboveProgressBar())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


@hosts.host0_only
def say(text: str) -> None:
    """Report progress."""
    logger.info(text)


@hosts.host0_only
def warn(text: str) -> None:
    """Report something that bears on how far the result can be trusted."""
    logger.warning(text)


def is_quiet() -> bool:
    return not (hosts.is_host0() and logger.isEnabledFor(logging.INFO))


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None
