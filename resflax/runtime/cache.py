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
    file = cache_dir() / "remembered" / hashlib.sha256(json.dumps(key).encode()).hexdigest()
    with contextlib.suppress(OSError, ValueError):  # It is missing or damaged.
        checksum, _, text = file.read_text().partition(" ")
        if int(checksum) == zlib.crc32(text.encode()):
            return json.loads(text)
    text = json.dumps(compute())
    with contextlib.suppress(OSError):  # The next call will only compute it again.
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_text(f"{zlib.crc32(text.encode())} {text}")
    return json.loads(text)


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
