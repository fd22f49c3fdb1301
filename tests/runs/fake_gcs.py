"""As much of Google Cloud Storage's JSON API as a run needs, on loopback. It can neither rename nor append."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

MULTIPART = rb"(?s).*?\n\n(.*?)\n--.*?\n\n(.*)\n--\w+--\Z"


class Bucket(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.refused = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/b/bucket" not in url.path:
            return self.reply(403, {"error": {"code": 403, "message": "No access"}})
        if self.command == "POST" and query.get("uploadType") == "multipart":
            metadata, data = re.match(MULTIPART, body).groups()
            objects[name := json.loads(metadata)["name"]] = data
            return self.reply(200, self.describe(name))
        if self.command not in ("GET", "DELETE"):
            self.server.refused.append(self.path)
            return self.reply(400, {"error": {"code": 400, "message": "Unsupported"}})
        if not name:
            return self.reply(200, self.listing(query.get("prefix", ""), query.get("delimiter")))
        if name not in objects:
            return self.reply(404, {"error": {"code": 404, "message": "No such object"}})
        if self.command == "DELETE":
            del objects[name]
            return self.reply(200, {})
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        data = objects[name][int(first) : int(last) + 1 if last else None]
        return self.reply(200, data if query.get("alt") == "media" else self.describe(name))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def describe(self, name):
        size = len(self.server.objects.get(name, b""))
        return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": str(size), "generation": "1"}

    def listing(self, prefix, delimiter):
        rests = [name.removeprefix(prefix) for name in sorted(self.server.objects) if name.startswith(prefix)]
        folders = {prefix + rest.partition("/")[0] + "/" for rest in rests if delimiter and "/" in rest}
        files = [self.describe(prefix + rest) for rest in rests if not (delimiter and "/" in rest)]
        return {"kind": "storage#objects", "items": files, "prefixes": sorted(folders)}

    def reply(self, status, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
