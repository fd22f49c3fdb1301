import contextlib
import functools
import http.server
import threading
import time
import types
from pathlib import Path

import pytest

from resflax.data import transfer


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RESFLAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(transfer, "PATIENCE_SECONDS", 3)
    monkeypatch.setattr(transfer, "PAUSES", (0, 0, 0))
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path, cache):
    """Serves `folder` on loopback, and records the requests. Each of `faults` spoils one download, in turn."""
    served = types.SimpleNamespace(folder=tmp_path / "served", requests=[], starts=[], faults=[], resumes=True)
    served.folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            path, fault = Path(self.translate_path(self.path)), served.faults.pop(0) if served.faults else None
            if not path.is_file() or isinstance(fault, int):
                return self.send_error(fault or 404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if served.resumes else 0
            served.starts.append(start)
            rest = path.read_bytes()[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for piece in range(0, 3000, 100) if fault == "slow" else ():
                    self.wfile.write(rest[piece : piece + 100])
                    time.sleep(0.05)
                self.wfile.write({None: rest, "slow": rest[3000:]}.get(fault, rest[:1000]))
            time.sleep(2 * (fault == "stall"))

        def log_message(self, *_):
            served.requests.append(self.path)

    handler = functools.partial(Handler, directory=served.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        served.url = f"http://127.0.0.1:{httpd.server_port}"
        yield served
        httpd.shutdown()
