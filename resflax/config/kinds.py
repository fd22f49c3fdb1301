"""The kinds of value that settings take, and how each is checked."""

import math
import numbers
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from resflax.config.user_code import is_code, with_labels


class Kind(NamedTuple):
    """The values that a setting accepts, and the one form in which they are kept."""

    description: str
    accepts: Callable[[Any], bool]
    canonical: Callable[[Any], Any] = lambda value: value
    takes_code: bool = False


class Suggested(int):
    """A batch size that came with resflax. It gives way to a smaller data set, and one that the user chose does not."""


def whole(low: int, high: int = 2**31 - 1) -> Kind:
    def accepts(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high

    return Kind(f"a whole number from {low} to {high:,}", accepts, int)


def number(description: str, within: Callable[[float], bool]) -> Kind:
    def accepts(value: Any) -> bool:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return real and math.isfinite(value) and within(value)

    return Kind(f"a number {description}", accepts, float)


def one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(names)}", lambda value: isinstance(value, str) and value in names)


def or_code(kind: Kind | None = None) -> Kind:
    """Extend a kind of built-in names to the user's own code. With no `kind`, the alternative to code is None."""
    kind = kind or Kind("None", lambda value: value is None)
    description = f"{kind.description}, or an import path such as my_module:MyName, or a class or function"
    return Kind(description, lambda value: kind.accepts(value) or is_code(value), takes_code=True)


def or_none(kind: Kind) -> Kind:
    return Kind(
        f"{kind.description}, or None",
        lambda value: value is None or kind.accepts(value),
        lambda value: None if value is None else kind.canonical(value),
    )


def several(kind: Kind, at_least: int) -> Kind:
    def items(value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, tuple | list | range) else (value,)

    return Kind(
        f"a tuple of {at_least} or more, each {kind.description}",
        lambda value: len(items(value)) >= at_least and all(map(kind.accepts, items(value))),
        lambda value: tuple(map(kind.canonical, items(value))),
    )


def is_plain(value: Any) -> bool:
    """Return True if `value` can be written as JSON."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float)


def is_pair(value: Any, kind: Kind) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(map(kind.accepts, value))


def is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(re.compile(value).pattern)
    except re.error:
        return False


COUNT = whole(1)
BATCH_SIZE = COUNT._replace(canonical=lambda value: value if isinstance(value, Suggested) else int(value))
POSITIVE = number("above 0", lambda x: x > 0)
NON_NEGATIVE = number("of 0 or more", lambda x: x >= 0)
FRACTION = number("from 0 to below 1", lambda x: 0 <= x < 1)
SHARE = number("above 0 and up to 1", lambda x: 0 < x <= 1)
FLAG = Kind("True or False", lambda value: isinstance(value, bool))
PATH = Kind("a name or a path", lambda value: isinstance(value, str | os.PathLike) and value != "", os.fspath)
OPTIONS = Kind("a dict of numbers, text and tuples", lambda value: isinstance(value, dict) and is_plain(value), dict)
FLIP = Kind("True, False or alternate", lambda value: FLAG.accepts(value) or one_of("alternate").accepts(value))
PROJECTION = Kind(
    "True, False, pooled or activated", lambda v: FLAG.accepts(v) or one_of("pooled", "activated").accepts(v)
)
TEST = Kind("True, False or held_out", lambda value: FLAG.accepts(value) or one_of("held_out").accepts(value))
TEXT = Kind("text", lambda value: isinstance(value, str))
CLASS_WEIGHTS = Kind(
    "balanced, or a dict from class names to weights above 0, such as {'cat': 3}",
    lambda value: (
        one_of("balanced").accepts(value) or (OPTIONS.accepts(value) and all(map(POSITIVE.accepts, value.values())))
    ),
)
PADDING = Kind(
    "same, valid or a number of pixels",
    lambda value: one_of("same", "valid").accepts(value) or whole(0).accepts(value),
)
IMAGE_SIZE = Kind(
    "a number of pixels, or a height and a width such as 48,96",
    lambda value: COUNT.accepts(value) or is_pair(value, COUNT),
    lambda value: int(value) if COUNT.accepts(value) else tuple(map(int, value)),
)
RANGE = Kind(
    "each, or a low and a high value such as 0,4095",
    lambda value: one_of("each").accepts(value) or (is_pair(value, number("", math.isfinite)) and value[0] < value[1]),
    lambda value: value if isinstance(value, str) else tuple(map(float, value)),
)
SUBJECTS = Kind("True, False or a regular expression such as ^(.+)_", lambda v: FLAG.accepts(v) or is_pattern(v))
NAME = Kind("text with no slash", lambda value: isinstance(value, str) and "/" not in value)
EPOCHS = Kind(
    "all, or a tuple of epochs such as (0, 1, 10)",
    lambda value: one_of("all").accepts(value) or several(whole(0), 0).accepts(value),
    lambda value: value if isinstance(value, str) else several(whole(0), 0).canonical(value),
)
GROUPS = Kind(
    "a dict from patterns to dicts of settings, such as {'*.bias': {'weight_decay': 0}}",
    lambda value: OPTIONS.accepts(with_labels(value)) and all(isinstance(group, dict) for group in value.values()),
    # A run's identity ignores the order of a dict's keys, so the result must too.
    lambda value: dict(sorted(value.items())),
)
