import base64
import hashlib
import http.server
import os
import ssl
import threading

import pytest
import trustme

from tfsetup.model.errors import InstallFailed
from tfsetup.model.progress import Progress
from tfsetup.packages import fetch as fetching
from tfsetup.packages.fetch import Download, Downloader
from tfsetup.packages.indexes import IndexSettings

NAME = "a-1-py3-none-any.whl"
CONTENT = bytes(range(256)) * 4096


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        fault = self.server.faults.pop(0) if self.server.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        body = (CONTENT[::-1] if fault == "altered" else CONTENT)[start:]
        self.send_response(fault if isinstance(fault, int) else 206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if not isinstance(fault, int):
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(fetching, "_PAUSES_BETWEEN_TRIES", (0, 0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NETRC", os.devnull)
    servers = []

    def start(*faults, authority=None):
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        server.faults, server.requests = list(faults), []
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def fetch(server, folder, **sources):
    wheel = Download("a", NAME, f"{server.url}/{NAME}", None, (f"sha256:{hashlib.sha256(CONTENT).hexdigest()}",))
    Downloader(IndexSettings(**sources), [], Progress()).fetch_all({folder / NAME: wheel})
    assert (folder / NAME).read_bytes() == CONTENT


def test_it_gets_past_errors_and_goes_on_where_a_download_was_cut(serve, tmp_path):
    server = serve(503, "altered", "cut")
    fetch(server, tmp_path)
    assert [request.get("Range") for request in server.requests] == [None, None, None, f"bytes={len(CONTENT) // 2}-"]
    assert os.listdir(tmp_path) == [NAME]


def test_a_finished_file_is_kept_and_a_damaged_one_is_replaced(serve, tmp_path):
    server = serve()
    fetch(server, tmp_path)
    fetch(server, tmp_path)
    assert len(server.requests) == 1
    (tmp_path / NAME).write_bytes(b"damaged")
    fetch(server, tmp_path)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "code"), [("altered", "hash-mismatch"), (503, "network-failed"), (401, "index-refused")]
)
def test_a_lasting_failure_is_named_and_leaves_no_wheel(serve, tmp_path, fault, code):
    with pytest.raises(InstallFailed) as caught:
        fetch(serve(*[fault] * 9), tmp_path)
    assert caught.value.code == code and os.listdir(tmp_path) == []


def test_a_login_goes_only_to_its_own_server(serve, tmp_path):
    index, elsewhere = serve(), serve()
    with_login = index.url.replace("://", "://me:p%40ss@") + "/simple"
    fetch(elsewhere, tmp_path, index_url=with_login)
    (tmp_path / NAME).unlink()
    fetch(index, tmp_path, index_url=with_login)
    assert elsewhere.requests[0]["Authorization"] is None
    assert index.requests[0]["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_private_authority_has_to_be_named(serve, tmp_path):
    authority = trustme.CA()
    server = serve(authority=authority)
    with pytest.raises(InstallFailed) as caught:
        fetch(server, tmp_path)
    assert caught.value.code == "tls-untrusted"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    fetch(server, tmp_path, ca_file=str(tmp_path / "ca.pem"))
