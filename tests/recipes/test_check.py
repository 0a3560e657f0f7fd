"""`tfsetup recipes --check`, against an index on the loopback interface."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.running import tfsetup

from tfsetup.model.errors import InstallFailed
from tfsetup.packages import simple_api as index_module
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.simple_api import Index
from tfsetup.recipes.load import load_recipes
from tfsetup.tools.compatibility.table import check_index

RECIPES = load_recipes()
JSON, HTML = "application/vnd.pypi.simple.v1+json", "text/html"
# Whether each is yanked.
RELEASES = {"2.11.1": False, "2.19.0": False, "2.19.7": False, "2.98.0": False, "2.99.0": True, "3.0.0rc1": False}
HANG = object()


def listing(kind, releases=RELEASES):
    files = {f"tensorflow-{version}-cp311-cp311-win_amd64.whl": yanked for version, yanked in releases.items()}
    files["tensorflow-4.0.0.tar.gz"] = False
    if kind == JSON:
        entries = [{"filename": name, "url": name, "yanked": yanked and "broken"} for name, yanked in files.items()]
        return 200, kind, json.dumps({"files": entries})
    links = (f'<a href="../../f/{name}#sha256=0"{" data-yanked" * yanked}>{name}</a>' for name, yanked in files.items())
    return 200, kind, "<html><body>" + "<br>".join(links)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if reply is HANG:
            self.server.finished.wait()
            return
        status, kind, body = reply
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """It gives its `replies` in turn, and then the last one again."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.finished = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def check(url, **settings):
    return check_index(Index(IndexSettings(index_url=url, uv_environment=settings)), RECIPES)


@pytest.mark.parametrize("kind", [JSON, HTML])
def test_only_final_releases_beyond_the_recipes_count(server, kind):
    server.replies = [listing(kind)]
    found = check(server.url)
    assert (found.latest, found.newer) == ("2.98.0", ("2.98.0", "2.19.7"))
    assert server.seen == [("/simple/tensorflow/", None)]


def test_an_index_in_a_folder_is_read(tmp_path):
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow" / "index.html").write_text(listing(HTML)[2])
    assert check(tmp_path.as_uri()).newer == ("2.98.0", "2.19.7")


def test_the_index_that_pip_is_set_to_is_asked(server):
    server.replies = [listing(HTML, {"2.22.0": False})]
    env = {"PIP_INDEX_URL": server.url, "UV_DEFAULT_INDEX": None, "UV_INDEX_URL": None}
    assert "The recipes are up to date" in tfsetup("recipes", "--check", env=env).stdout
    assert server.seen


def test_a_login_is_sent_and_never_shown(server):
    url = server.url.replace("://", "://ada:hunter2@")
    server.replies = [listing(JSON), (403, HTML, "")]
    passed = tfsetup("recipes", "--check", "--index-url", url, "--json")
    refused = tfsetup("recipes", "--check", "--index-url", url, "--json", expect=4)
    assert passed.json["check"]["newer"] == ["2.98.0", "2.19.7"]
    assert refused.json["error"]["code"] == "index-refused"
    assert server.seen[0][1] == "Basic " + base64.b64encode(b"ada:hunter2").decode()
    assert "hunter2" not in passed.stdout + passed.stderr + refused.stdout + refused.stderr


def test_a_busy_index_is_asked_again(server):
    server.replies = [(503, HTML, ""), listing(JSON)]
    assert check(server.url).latest == "2.98.0"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, HTML, ""), "HTTP 404"),
        ((503, HTML, ""), "HTTP 503"),
        ((200, JSON, '{"files": [{"filename": 3}]}'), "malformed"),
        ((200, JSON, '{"files": ['), "malformed"),
        ((200, HTML, "<h1>Sign in to the guest network</h1>"), "no TensorFlow release"),
        ((200, HTML, "x" * 10_001), "sent over"),
        (HANG, "no answer"),
    ],
    ids=["absent", "busy", "wrong-type", "cut-short", "portal", "huge", "silent"],
)
def test_a_bad_answer_is_an_error_and_not_good_news(server, monkeypatch, reply, cause):
    monkeypatch.setattr(index_module, "MAX_LISTING_BYTES", 10_000)
    server.replies = [reply]
    with pytest.raises(InstallFailed, match=cause):
        check(server.url, UV_HTTP_RETRIES="0", UV_HTTP_TIMEOUT="1" if reply is HANG else "60")


def test_without_check_the_index_is_left_alone(server):
    server.replies = [listing(JSON)]
    assert tfsetup("recipes", "--json", env={"UV_DEFAULT_INDEX": server.url}).json["check"] is None
    assert server.seen == []
