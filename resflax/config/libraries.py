"""Tells a library's code from the user's. A run survives an upgrade of a library, and not an edit by the user."""

import functools
import importlib.util
import sys
from importlib import metadata

from resflax.errors import is_installed

CORE = ("resflax", "jax", "jaxlib", "flax", "optax", "numpy", "ml_collections")
"""Libraries wherever they lie. A run records the versions of those that train it, and any edits to resflax."""


def is_library(module: str | None) -> bool:
    """Return True if the module of this name is part of Python, or of a package that was installed from an index."""
    package = (module or "").partition(".")[0]
    if package in (*CORE, *sys.builtin_module_names):
        return True
    file = None if package == "__main__" else file_of(package)
    if file is None or not is_installed(file):
        return file == "frozen"
    return package in sys.stdlib_module_names or is_from_index(package)


def file_of(package: str) -> str | None:
    """Locate a top-level module without importing it."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None


@functools.cache
def is_from_index(package: str) -> bool:
    """Return False for the user's own package, for which pip notes the folder or repository that it came from."""
    return any(
        not found.read_text("direct_url.json") or "conda" in (found.read_text("INSTALLER") or "")
        for found in map(metadata.distribution, distributions().get(package, ()))
    )


distributions = functools.cache(metadata.packages_distributions)
