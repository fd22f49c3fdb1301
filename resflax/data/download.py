"""Downloads through tensorflow-datasets, which knows each file's address and checksum.

tensorflow-datasets is slow to import, so each function here imports it, and a cached data set never does.
"""

import contextlib
import queue
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from resflax.errors import UserError, first_line
from resflax.runtime.cache import cache_dir

PATIENCE_SECONDS = 8
Files = Mapping[str, Any]
"""Each file's address, and its TFDS `UrlInfo`: size, checksum and name."""


def published_files(name: str) -> Files:
    import tensorflow_datasets as tfds

    return tfds.builder_cls(name).url_infos


def download(name: str, files: Files, manual_dir: Path) -> dict[str, Path]:
    """Take each file from `manual_dir` or else from its address, verify it, and return the paths by file name."""
    import tensorflow_datasets as tfds

    manager = tfds.download.DownloadManager(
        download_dir=cache_dir() / "downloads",
        manual_dir=manual_dir,
        url_infos=dict(files),
        dataset_name=name,
        force_checksums_validation=True,
    )
    with downloading(name, files, manual_dir):
        paths = manager.download({info.filename: url for url, info in files.items()})
    return {filename: Path(path) for filename, path in paths.items()}


@contextlib.contextmanager
def downloading(name: str, files: Files, manual_dir: Path) -> Iterator[None]:
    """Around a TFDS download: fail at once if there is no network, and tell of any failure in a line."""
    import requests
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import download_manager, util

    missing = [url for url, info in files.items() if not (info.filename and (manual_dir / info.filename).exists())]

    def failure(cause: str) -> UserError:
        urls = " ".join(missing[:4]) + " and the rest" * (len(missing) > 4)
        return UserError(
            f"Cannot download {name}: {cause}.\nConnect to the network, or fetch {urls} by hand into {manual_dir}"
            " (the folder that data.manual_dir sets)."
        )

    if missing and missing[0].startswith("http") and (cause := unreachable(missing[0])):
        raise failure(cause)
    tfds.display_progress_bar(enable=bool(missing) and sys.stderr.isatty())
    try:
        yield
    except download_manager.NonMatchingChecksumError as error:
        cause = first_line(error).rstrip(":")
        raise UserError(f"{cause}. Delete it and fetch it again, without unpacking it.") from error
    except (requests.RequestException, util.DownloadError) as error:
        raise failure(first_line(error).rstrip(".")) from error


def unreachable(url: str) -> str | None:
    """Why `url` gives no answer, or None if it answers. TFDS itself would keep trying for minutes."""
    import requests

    answer: queue.Queue[str | None] = queue.Queue()

    def ask() -> None:
        try:
            with requests.get(url, stream=True, timeout=2 * PATIENCE_SECONDS) as response:
                answer.put(None if response.ok else f"the server answered {response.status_code}")
        except requests.exceptions.SSLError:
            answer.put("the server's certificate cannot be verified")
        except requests.RequestException:
            answer.put("there is no connection to the server")

    # In a thread, because no timeout covers looking up a host's name.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.get(timeout=PATIENCE_SECONDS)
    except queue.Empty:
        return f"the server gave no answer in {PATIENCE_SECONDS} seconds"
