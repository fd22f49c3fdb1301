"""Where downloads, decoded data and compiled programs are kept."""

import os
from pathlib import Path


def cache_dir() -> Path:
    user_caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("RESFLAX_CACHE") or user_caches / "resflax").expanduser()
