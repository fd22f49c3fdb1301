"""A hash of the user's code as it is loaded, with every value that it refers to.

The walk starts at a class or function and follows closures, defaults, global names, attributes and imports. It stops
at whatever a library publishes, which counts by name alone. Nothing here depends on where the code was defined, so a
cell, a script and a module are all alike.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import json
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from resflax.config.definitions import definition, is_stale, nested
from resflax.config.libraries import is_library
from resflax.config.user_code import name_of
from resflax.errors import UserError

WRAPPED = ("__wrapped__", "fget", "fwd", "bwd", "jvp")
"""Where `jax.jit`, `jax.custom_vjp`, `property` and the like keep the functions that they were given."""
GENERATED = {"_abc_impl", "_asdict", "_make", "_replace"}
"""Members that Python adds to abstract classes and named tuples."""
LOOKS_UP_BY_NAME = {"globals", "eval", "exec"}


class Fingerprint(NamedTuple):
    digest: str
    stale_files: set[str]
    """Files that have been edited since the code in them was loaded."""
    memoised: list[Any]
    """The user's functions under `functools.cache`, which may remember results from before an edit."""


def fingerprint(code: Any) -> Fingerprint:
    walk, modules = Walk(), len(sys.modules)
    try:
        digest = walk.digest(code)
    except RecursionError as error:
        raise UserError(
            f"{name_of(code)} refers to an object that is nested too deeply to tell when it changes."
            " Give it only the values that it uses."
        ) from error
    # Following an import can add a module to a package that the walk had already passed.
    return Fingerprint(digest, walk.stale_files, walk.memoised) if len(sys.modules) == modules else fingerprint(code)


class Walk:
    def __init__(self) -> None:
        self.stale_files: set[str] = set()
        self.memoised: list[Any] = []
        self._seen: dict[int, tuple[Any, str]] = {}  # Holding each object keeps its id from being used again.

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            parts = json.dumps([self.digest(part) for part in self.parts(value)])
            self._seen[id(value)] = value, hashlib.sha256(parts.encode()).hexdigest()
        return self._seen[id(value)][1]

    def parts(self, value: Any) -> list[Any]:
        """Return the values that make `value` what it is."""
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *value]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if kind in (bytes, bytearray):
            return [hashlib.sha256(value).hexdigest()]
        if isinstance(value, ModuleType):
            return [value.__name__] if is_library(value.__name__) else [without_dunders(vars(value))]
        if name := published_name(value):
            return [name]
        if isinstance(value, type):
            return class_parts(value)
        if isinstance(value, FunctionType):
            if not is_library(value.__globals__.get("__name__")) and is_stale(value.__code__):
                self.stale_files.add(value.__code__.co_filename)
            return function_parts(value)
        if hasattr(kind, "cache_clear"):
            self.memoised.append(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        return library_object_parts(value) if is_library(kind.__module__) else object_parts(value)


def published_name(value: Any) -> str | None:
    """Return a name such as `optax.lion` for a library's class or function. Its private module may move."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (callable(value) and isinstance(module, str) and isinstance(name, str) and is_library(module)):
        return None
    found: Any = sys.modules.get(module)
    for part in getattr(value, "__qualname__", name).split("."):
        found = getattr(found, part, None)
    return f"{module.partition('.')[0]}.{name}" if found is value else None


def function_parts(function: FunctionType) -> list[Any]:
    code, scope = function.__code__, function.__globals__
    if hasattr(function, "method_handler_wrapped") and scope.get("__name__") == "flax.linen.module":
        return [function.__wrapped__]  # type: ignore[attr-defined]
    closure = {name: contents(cell) for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)}
    values = [function.__defaults__, function.__kwdefaults__, closure]
    if is_library(scope.get("__name__")):  # A closure that a library made, such as an Optax schedule.
        return [code.co_qualname, *values]
    steps = [step for inner in nested(code) for step in dis.get_instructions(inner)]
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = without_dunders(scope) if names & LOOKS_UP_BY_NAME else {n: scope[n] for n in sorted(names & scope.keys())}
    return [json.dumps(definition(code)), *values, used, without_dunders(vars(function)), [*imported_by(code, scope)]]


def contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has not been assigned.
        return None


def imported_by(code: CodeType, scope: dict[str, Any]) -> Iterator[ModuleType]:
    """Import and yield the user's modules that import statements within a function name."""
    for inner in nested(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or not is_library(step.argval)):
                try:
                    yield __import__(step.argval, scope, None, names.argval or (), level.argval)
                except ImportError:  # The function may expect that. If not, calling it will say so.
                    continue


def class_parts(cls: type) -> list[Any]:
    generated = GENERATED | (added_by_flax() if is_flax_module(cls) else set())
    members = {
        name: member
        for name, member in vars(cls).items()
        if name not in generated and (not is_dunder(name) or name == "__call__" or is_written_out(name, member))
    }
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    defaults = [[field.name, field.default_factory] for field in fields if field.name not in generated]
    return [cls.__name__, cls.__bases__, defaults, members]


def is_written_out(name: str, member: Any) -> bool:
    """Return True for a special method from a class's body, and False for one that `dataclass` or Flax generated."""
    function = inspect.unwrap(member)
    if not isinstance(function, FunctionType) or is_library(function.__globals__.get("__name__")):
        return False
    return function.__code__.co_qualname.endswith(f".{name}") and "__create_fn__" not in function.__code__.co_qualname


def is_flax_module(cls: type) -> bool:
    return "flax.linen" in sys.modules and issubclass(cls, sys.modules["flax.linen"].Module)


@functools.cache
def added_by_flax() -> set[str]:
    return {name for name in vars(type("Empty", (sys.modules["flax.linen"].Module,), {})) if not is_dunder(name)}


def library_object_parts(value: Any) -> list[Any]:
    """Describe the common kinds of library object by their public side, which an upgrade leaves as it is."""
    kind = type(value)
    if hasattr(kind, "fingerprint_parts"):
        return value.fingerprint_parts()
    if hasattr(kind, "__array__") and hasattr(value, "dtype"):
        return array_parts(value)
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping) or kind.__name__ == "ConfigDict":
        return ["mapping", getattr(value, "default_factory", None), *value.items()]
    if callable(getattr(value, "__wrapped__", None) or getattr(value, "fget", None)):
        return [getattr(value, name, None) for name in WRAPPED]
    return object_parts(value)


def array_parts(array: Any) -> list[Any]:
    import numpy as np

    if str(array.dtype).startswith("key<"):
        array = sys.modules["jax"].random.key_data(array)
    array = np.asarray(array)
    content = array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).hexdigest()
    return [str(array.dtype), array.shape, content]


def object_parts(value: Any) -> list[Any]:
    """Describe an instance by its class and state. That is all there is to a lock or an open file."""
    kind = type(value)
    if dataclasses.is_dataclass(kind) and (is_library(kind.__module__) or is_flax_module(kind)):
        # Fields at their defaults are left out, so that a library can add one.
        fields = [field for field in dataclasses.fields(kind) if field.name != "parent"]
        state = {f.name: getattr(value, f.name, None) for f in fields}
        return [kind, {f.name: state[f.name] for f in fields if not is_default(state[f.name], f)}]
    try:
        reduced = value.__reduce_ex__(4)  # How `copy` takes an object apart. Nothing is pickled.
    except Exception:
        return [kind]
    if isinstance(reduced, str):
        return [kind, reduced]
    return [kind, *([*part] if isinstance(part, Iterator) else part for part in reduced[1:5])]


def is_default(value: Any, field: dataclasses.Field[Any]) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return default is not dataclasses.MISSING and Walk().digest(value) == Walk().digest(default)


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def without_dunders(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: namespace[name] for name in sorted(namespace) if not is_dunder(name)}
