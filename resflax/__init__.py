"""Convolutional and residual networks in JAX, with hand-derived gradients. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

from resflax.config import release as release  # It notes the source on disk now, before any of that is loaded.

if TYPE_CHECKING:
    from resflax.analysis.comparison import compare as compare
    from resflax.config.loading import default_config as default_config
    from resflax.config.loading import get_config as get_config
    from resflax.config.studies import Study as Study
    from resflax.data.batch import Batch as Batch
    from resflax.errors import DivergedError as DivergedError
    from resflax.errors import GradientMismatchError as GradientMismatchError
    from resflax.errors import UserError as UserError
    from resflax.experiment import train as train
    from resflax.inference.load import load as load
    from resflax.ops.checks.check import check_gradient as check_gradient
    from resflax.own_loop import batches as batches
    from resflax.own_loop import build_task as build_task
    from resflax.own_loop import to_classifier as to_classifier
    from resflax.own_loop import train_step as train_step
    from resflax.study import run_study as run_study
    from resflax.training.initialize import init_state as init_state
    from resflax.training.objective import Aux as Aux

__version__ = "0.6.0"

# Imported on first use, so that `--help` and a config's mistakes need not wait for JAX.
_MODULES = {
    "Aux": "training.objective",
    "Batch": "data.batch",
    "DivergedError": "errors",
    "GradientMismatchError": "errors",
    "Study": "config.studies",
    "UserError": "errors",
    "batches": "own_loop",
    "build_task": "own_loop",
    "check_gradient": "ops.checks.check",
    "compare": "analysis.comparison",
    "default_config": "config.loading",
    "get_config": "config.loading",
    "init_state": "training.initialize",
    "load": "inference.load",
    "run_study": "study",
    "to_classifier": "own_loop",
    "train": "experiment",
    "train_step": "own_loop",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'resflax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"resflax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
