"""The user's own code: finding it by import path, calling it, and noticing when it changes."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from resflax.errors import UserError, first_line

_first_seen: dict[str, str] = {}
"""Each module's source as this process first found it. A notebook keeps running that, whatever the file now says."""


def resolve(path: str) -> Callable[..., Any]:
    """Import `module:name` or `module.name`."""
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        remedy = "Check the name, and keep the module beside the config, in the current folder or installed."
        raise UserError(f"Cannot import {path}: {first_line(error)}. {remedy}") from error
    if not callable(found):
        raise UserError(f"{path} is not a class or a function. Name one, as in my_module:MyName.")
    return found


def takes(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def configure(
    function: Callable[..., Any], offered: Mapping[str, Any], options: Mapping[str, Any], *args: Any, **later: Any
) -> Callable[..., Any]:
    """Bind those of `offered` that `function` declares, and all of the user's `options`.

    `args` and `later` stand for what each call will pass, so that a call that could not work is refused now.
    """
    arguments = {name: value for name, value in offered.items() if takes(function, name)} | dict(options)
    try:
        inspect.signature(function).bind(*args, **later, **arguments)
    except TypeError as error:
        name = getattr(function, "__name__", function)
        raise UserError(f"Cannot call {name}: {error}. Check its arguments against the config's options.") from error
    return functools.partial(function, **arguments)


def code_fingerprint(path: str) -> str:
    """A hash of the source of the module that `path` names, and of the user's other modules that it imports.

    Imports are followed in the source, so the hash does not depend on what has been imported so far.
    """
    found = resolve(path)
    if getattr(found, "__module__", None) == "__main__":
        raise UserError(f"Move {path} to a module of its own, so that a run can tell when its code changes.")
    named = path.partition(":")[0] if ":" in path else path.rpartition(".")[0]
    package = named.partition(".")[0]
    sources: dict[str, str] = {}
    pending = [named]
    while pending:
        name = pending.pop()
        spec = None if name in sources else find_users_module(name, package)
        if spec and spec.origin and spec.origin.endswith(".py"):
            sources[name] = importlib.util.decode_source(Path(spec.origin).read_bytes())
            pending += imported_by(sources[name], spec.parent or "")
    for name, source in sources.items():
        if _first_seen.setdefault(name, source) != source:
            raise UserError(f"{name} has been edited since it was imported. Restart Python to train the new code.")
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def imported_by(source: str, package: str) -> Iterator[str]:
    """The names in `source`'s import statements that could be modules."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def find_users_module(name: str, package: str) -> ModuleSpec | None:
    """Locate `name` if it is in the user's `package` or is uninstalled code, and not if it is in a library."""
    top = name.partition(".")[0]
    if top in {*sys.stdlib_module_names, "resflax"}:
        return None
    try:
        root = importlib.util.find_spec(top)
        installed = root is not None and {"site-packages", "dist-packages"} & set(Path(root.origin or "").parts)
        return None if installed and top != package else importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
