"""Where downloads, decoded data and compiled programs are kept."""

import contextlib
import hashlib
import json
import os
import re
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def cache_dir() -> Path:
    user_caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("RESFLAX_CACHE") or user_caches / "resflax").expanduser()


def remembered(key: Any, compute: Callable[[], Any]) -> Any:
    """Return what `compute` returns, from the cache if it has been computed for this `key`. Both must be JSON."""
    found = recall(key)
    return json.loads(remember(key, compute())) if found is None else found


def recall(key: Any) -> Any:
    """Return the value that was last remembered under `key`, or None."""
    with contextlib.suppress(OSError, ValueError):  # It is missing or damaged.
        checksum, _, text = file_for(key).read_text().partition(" ")
        if int(checksum) == zlib.crc32(text.encode()):
            return json.loads(text)
    return None


def remember(key: Any, value: Any) -> str:
    """Keep `value` under `key`, and return it as JSON."""
    text = json.dumps(value)
    with contextlib.suppress(OSError):  # It will only have to be computed again.
        file_for(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file_for(key).write_text(f"{zlib.crc32(text.encode())} {text}")
    return text


def file_for(key: Any) -> Path:
    return cache_dir() / "remembered" / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def replace_damaged_programs(folder: Path) -> None:
    """Delete a compiled program when JAX warns that it cannot read it. JAX never writes over an entry that exists."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        damaged = re.match(r"Error reading persistent compilation cache entry for '([\w.-]+)'", str(message))
        if not damaged:
            return show(message, *args, **kwargs)
        for file in folder.glob(f"{damaged[1]}-*"):  # The warning names only the function.
            with contextlib.suppress(OSError):
                file.unlink()

    warnings.showwarning = delete_or_show
