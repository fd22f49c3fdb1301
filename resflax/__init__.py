"""Convolutional and residual networks in JAX, with hand-derived gradients. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from resflax.config.loading import default_config, get_config
    from resflax.config.studies import Study
    from resflax.errors import DivergedError, GradientMismatchError, UserError
    from resflax.experiment import train
    from resflax.inference.load import load
    from resflax.ops.checks.check import check_gradient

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
    "Study": "config.studies",
    "UserError": "errors",
    "check_gradient": "ops.checks.check",
    "default_config": "config.loading",
    "get_config": "config.loading",
    "load": "inference.load",
    "train": "experiment",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'resflax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"resflax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
