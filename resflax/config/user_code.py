"""The user's own code in a config: how it is named, found and called.

A setting holds code as an import path or as the object itself. No object is ever saved, so a run folder records a label
such as `<Block>` in its place.
"""

import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

from resflax.errors import UserError, explain


def is_import_path(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\w+(\.\w+)*[.:]\w+(\.\w+)*", value) is not None


def package_of(import_path: str) -> str:
    return re.split("[.:]", import_path)[0]


def is_label(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"<\w+>", value) is not None


def is_code(value: Any) -> bool:
    """Return True for an import path, an object or an object's label, and False for a built-in name."""
    return callable(value) or is_import_path(value) or is_label(value)


def name_of(code: Any) -> str:
    """Return an import path as it is, and an object's own name."""
    if isinstance(code, functools.partial):
        return name_of(code.func)
    return code if isinstance(code, str) else re.sub(r"\W", "", getattr(code, "__name__", type(code).__name__))


def with_labels(value: Any) -> Any:
    """Replace each class or function with its label, within dicts too."""
    if isinstance(value, dict):
        return {key: with_labels(item) for key, item in value.items()}
    return f"<{name_of(value)}>" if callable(value) else value


def resolve(code: Any) -> Callable[..., Any]:
    """Return the object itself, or import it from `module:name` or `module.name`."""
    if callable(code):
        return code
    if is_label(code):
        raise UserError(f"{code} stands for an object that a run was given. Set the object itself, or its import path.")
    try:
        found = pkgutil.resolve_name(code)
    except (ImportError, AttributeError, SyntaxError) as error:
        remedy = "Check the name, and keep the module beside the config, in the current folder or installed."
        raise UserError(f"Cannot import {code}. {remedy} {explain(error)}") from error
    if not callable(found):
        raise UserError(f"{code} is not a class or a function. Name one, as in my_module:MyName.")
    return found


def takes(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def declared(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `offered` arguments that `function` declares, and has not had bound by a `partial`."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return {name: value for name, value in offered.items() if takes(function, name) and name not in bound}


def configure(
    function: Callable[..., Any], offered: Mapping[str, Any], options: Mapping[str, Any], *args: Any, **later: Any
) -> Callable[..., Any]:
    """Bind those of `offered` that `function` declares, and all of the user's `options`.

    `args` and `later` stand for what each call will pass, so that a call that could not work is refused now.
    """
    arguments = declared(function, offered) | dict(options)
    try:
        inspect.signature(function).bind(*args, **later, **arguments)
    except TypeError as error:
        passed = ", ".join([*args, *later, *arguments])
        raise UserError(
            f"Cannot call {name_of(function)}({passed}): {error}. Check its arguments against the config's options."
        ) from error
    return functools.partial(function, **arguments)
