"""Tries the answers to a problem."""

import copy
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from exercises.cases import PROBLEMS, Function
from exercises.feedback import fault_in


class WrongAnswerError(Exception):
    pass


def load(answers: Path, problem: str) -> ModuleType:
    """Import a problem's file from the folder `answers`, as part of a package, so that it can import earlier ones."""
    package = f"answers_{abs(hash(answers.resolve()))}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(answers)]
    return importlib.import_module(f"{package}.{problem}")


def check(answers: Path, problem: str) -> Iterator[tuple[str, str | None]]:
    """Yield the name of each of the problem's functions, with its first fault, or with None if it has none."""
    for function in PROBLEMS[problem]:
        trials = {"": check_forward} | ({"_backward": check_backward} if function.gradients else {})
        for ending, trial in trials.items():
            name, fault, case = function.name + ending, None, ""
            try:
                if (answer := getattr(load(answers, problem), name, None)) is None:
                    raise WrongAnswerError("The file has no function of this name.")
                for description, arguments in function.cases.items():
                    case = f"With {description} ({shapes_of(answer, arguments)}): "
                    trial(answer, function, arguments)
            except WrongAnswerError as error:
                fault = f"{case}{error}"
            except NotImplementedError as error:
                unwritten = traceback.extract_tb(error.__traceback__)[-1].name
                fault = "Not written yet." if unwritten == name else f"It needs {unwritten}, which is not written yet."
            except Exception as error:
                fault = f"{case}{own_line(error, answers)}{type(error).__name__}: {error}"
            yield name, fault


def check_forward(answer: Callable[..., Any], function: Function, arguments: tuple[Any, ...]) -> None:
    with jax.enable_x64(True):
        right = np.asarray(function.reference(*as_jax(arguments)))
    require({"the result": (called(answer, arguments), right)})


def check_backward(answer: Callable[..., Any], function: Function, arguments: tuple[Any, ...]) -> None:
    names, count = function.gradients, len(function.gradients)
    with jax.enable_x64(True):
        inputs = as_jax(arguments)
        y, gradients_for = jax.vjp(lambda *first: function.reference(*first, *inputs[count:]), *inputs[:count])
        dy = np.asarray(np.random.default_rng(1).normal(0.5, 1, y.shape))
        right = [np.asarray(gradient) for gradient in gradients_for(dy)]
    result = called(answer, (dy, *arguments))
    found = result if isinstance(result, tuple | list) else [result]
    if len(found) != count:
        raise WrongAnswerError(f"it must return {', '.join(names)}, but returns {len(found)} in place of {count}.")
    require(dict(zip(names, zip(found, right, strict=True), strict=True)))


def as_jax(arguments: tuple[Any, ...]) -> list[Any]:
    return [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]


def called(answer: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    copies = copy.deepcopy(arguments)
    with np.errstate(all="ignore"), jax.enable_x64(True):
        result = answer(*copies)
    for name, before, after in zip(inspect.signature(answer).parameters, arguments, copies, strict=False):
        if not np.array_equal(before, after):
            raise WrongAnswerError(f"it changes `{name}` in place, and the caller still needs that.")
    return result


def require(results: dict[str, tuple[Any, np.ndarray]]) -> None:
    faults = {name: fault_in(name, *pair) for name, pair in results.items()}
    if any(faults.values()):
        raise WrongAnswerError(" ".join(fault or f"{name} is right." for name, fault in faults.items()))


def shapes_of(answer: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
    named = zip([*inspect.signature(answer).parameters][-len(arguments) :], arguments, strict=False)
    return ", ".join(f"{name} {'x'.join(map(str, x.shape))}" for name, x in named if isinstance(x, np.ndarray))


def builds_on(answers: Path, problem: str) -> list[str]:
    """Return the earlier problems that an answer mentions, as its imports do."""
    mentioned = re.findall(r"p\d\d_\w+", (answers / f"{problem}.py").read_text(errors="replace"))
    return [other for other in PROBLEMS if other in mentioned and other < problem]


def own_line(error: Exception, answers: Path) -> str:
    """Name the last line of the answers that an error came through."""
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).parent.resolve() == answers.resolve()
    ]
    return f"line {frames[-1].lineno} of {Path(frames[-1].filename).name} raises " if frames else ""
