"""A package index on loopback that can be told to misbehave."""

import base64
import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

ALWAYS = 10_000


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # uv opens 50 connections at once, and one that is dropped waits for seconds


class Index:
    def __init__(self, wheels, tls=None):
        self.wheels = dict(wheels)
        self.requests = []
        self.login = None
        self.token = None  # if set, each request needs it: as the password, in the query, or in /dl/TOKEN/
        self.dates = {}  # by file name
        self._faults = {}
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self._server.handle_error = lambda *_: None  # clients are killed on purpose
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def misbehave(self, file_prefix, fault, times=ALWAYS):
        """`fault` is an HTTP status, "drop", "stall", "truncate" or "alter"."""
        self._faults[file_prefix] = [fault] * times

    def behave(self):
        self._faults.clear()

    def next_fault(self, file_name):
        return next(
            (faults.pop() for start, faults in self._faults.items() if file_name.startswith(start) and faults), None
        )

    def downloads(self, file_prefix=""):
        return [path for path in self.requests if path.startswith(f"/files/{file_prefix}") and path.endswith(".whl")]


def _attributes(file, index):
    date = f' data-upload-time="{index.dates[file]}T00:00:00Z"' if file in index.dates else ""
    return 'data-core-metadata="true"' * file.endswith(".whl") + date


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self._answer(405, b"")

    def do_GET(self):
        index, path = self.server.index, urlsplit(self.path).path  # a proxy gets the whole URL
        index.requests.append(path)
        if index.login and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}":
            return self._answer(401, b"")
        prefix = f"/dl/{index.token}" if path.startswith(f"/dl/{index.token}/") else ""
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if index.token and index.token not in self.path + login:
            return self._answer(401, b"")
        path = path.removeprefix(prefix)
        name = path.strip("/").rpartition("/")[2]
        if path.startswith("/simple/"):
            links = [
                f'<a href="{prefix}/files/{file}#sha256={hashlib.sha256(content).hexdigest()}" '
                f"{_attributes(file, index)}>{file}</a>"
                for file, content in index.wheels.items()
                if file.partition("-")[0] == name.replace("-", "_")
            ]
            return self._answer(200 if links else 404, "\n".join(links).encode(), "text/html")
        if name.endswith(".metadata"):
            with zipfile.ZipFile(io.BytesIO(index.wheels[name.removesuffix(".metadata")])) as wheel:
                return self._answer(
                    200, wheel.read(next(each for each in wheel.namelist() if each.endswith("METADATA")))
                )
        return self._send_wheel(index.wheels[name], index.next_fault(name))

    def _send_wheel(self, content, fault):
        if isinstance(fault, int):
            return self._answer(fault, b"")
        if fault == "truncate":
            content = content[: len(content) // 2]
        elif fault == "alter":
            buffer = io.BytesIO(content)
            with zipfile.ZipFile(buffer, "a") as wheel:
                wheel.writestr("intruder.py", "")
            content = buffer.getvalue()
        self._answer(200, content, sent=len(content) // 2 if fault in ("drop", "stall") else None)
        if fault == "stall":
            self.server.index._closing.wait(60)
        return None

    def _answer(self, status, body, kind="application/octet-stream", sent=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if body and kind != "text/html":
            self.send_header("Cache-Control", "max-age=365000000, immutable, public")
        self.end_headers()
        self.wfile.write(body[:sent])
        self.wfile.flush()
