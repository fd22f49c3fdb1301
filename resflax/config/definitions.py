"""Describes what a loaded function does, in a form that comments, line numbers and Python's version do not change.

That form is its syntax tree. But a file may have been edited since it was imported, so the source is trusted only if
it compiles to the function that is loaded. Otherwise, and where there is no source, the bytecode describes it.
"""

import __future__

import ast
import contextlib
import functools
import inspect
import linecache
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import psutil

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_described: dict[tuple[str, CodeType], Any] = {}
"""Each function keeps its first description, whatever happens to its file afterwards."""


def definition(code: CodeType) -> Any:
    """Describe a function's arguments and body. Its defaults and decorators are values, and are left to the caller."""
    key = code.co_filename, code  # Code objects from different files can be equal.
    if key not in _described:
        _described[key] = [inspect.getargs(code), from_source(code, source_of(code)) or bytecode(code)]
    return _described[key]


def is_stale(code: CodeType) -> bool:
    """Return True if the function has been edited in its file since this process loaded it."""
    with contextlib.suppress(OSError):
        if Path(code.co_filename).stat().st_mtime > psutil.Process().create_time():
            return from_source(code, source_of(code)) is None
    return False


def source_of(code: CodeType) -> str:
    """Return the text of the function's file or notebook cell."""
    linecache.checkcache(code.co_filename)
    return "".join(linecache.getlines(code.co_filename))


@functools.cache
def from_source(code: CodeType, source: str) -> Any:
    """Return the syntax tree of the function in `source` that compiles to `code`, or None if there is none."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return None
    line, flags = code.co_firstlineno, code.co_flags & __future__.annotations.compiler_flag
    own = [statement for statement in statements if first_line_of(statement) <= line <= (statement.end_lineno or 0)]
    # A file is compiled whole, and a cell statement by statement. The two can give different bytecode.
    for body in (own, statements):
        with contextlib.suppress(SyntaxError):
            module = compile(ast.Module(body, []), "<source>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
            found = [bytecode(c) for c in nested(module) if (c.co_name, c.co_firstlineno) == (code.co_name, line)]
            if bytecode(code) in found:
                nodes = [node for statement in own for node in ast.walk(statement) if isinstance(node, Function)]
                # Several lambdas may share a line, so the function's place among them counts too.
                bodies = [syntax(node.body) for node in nodes if first_line_of(node) == line]
                return [found.index(bytecode(code)), bodies]
    return None


def first_line_of(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def syntax(node: Any) -> Any:
    """Turn a syntax tree into lists, leaving out empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        return [syntax(item) for item in node]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: value for name, value in ast.iter_fields(node) if value is not None and value != []}
    return [type(node).__name__, *([name, syntax(value)] for name, value in fields.items())]


def bytecode(value: Any) -> Any:
    """Describe a code object or one of its constants, without file names and line numbers."""
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if not isinstance(value, CodeType):
        return repr(value)
    names = [value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_kwonlyargcount]
    return [value.co_code.hex(), value.co_exceptiontable.hex(), names, [*map(bytecode, value.co_consts)]]


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of every function and class within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)
