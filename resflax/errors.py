"""The exceptions that the command line turns into a message and an exit status."""


class UserError(ValueError):
    """A mistake in a setting or a file. The message names the cause and the remedy."""


class DivergedError(FloatingPointError):
    """The loss stopped being finite."""


class GradientMismatchError(AssertionError):
    """A hand-derived gradient differs from `jax.grad`'s."""


class LostProcessError(ConnectionError):
    """Another process of a job on several hosts has died."""


class StoppedError(Exception):
    """Training was asked to stop, and has saved a checkpoint."""


def first_line(error: BaseException) -> str:
    """A library's error in brief, to quote within one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
