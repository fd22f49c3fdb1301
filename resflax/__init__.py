"""Convolutional and residual networks in JAX, with hand-derived gradients. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from resflax.commands.load import load
    from resflax.commands.train import train
    from resflax.config import default_config, get_config
    from resflax.errors import DivergedError, GradientMismatchError, UserError
    from resflax.gradients.check import check_gradient
    from resflax.study import Study

__version__ = "0.3.0"
__all__ = [
    "DivergedError",
    "GradientMismatchError",
    "Study",
    "UserError",
    "check_gradient",
    "default_config",
    "get_config",
    "load",
    "train",
]

# Imported on first use, so that `--help` and a config's mistakes need not wait for JAX.
_MODULES = {
    "DivergedError": "errors",
    "GradientMismatchError": "errors",
    "Study": "study",
    "UserError": "errors",
    "check_gradient": "gradients.check",
    "default_config": "config",
    "get_config": "config",
    "load": "commands.load",
    "train": "commands.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'resflax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"resflax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
