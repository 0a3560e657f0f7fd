"""A planted token, given as ${TOKEN}, must work, and must be in nothing that tfsetup writes or prints."""

import pytest
from support.forked import forked
from support.index import Index
from support.provisioning import settings_of
from support.running import run
from support.tiny import PYTHON, contents
from support.wheels import make_wheel, write_project

from tfsetup.model.redact import without_credentials

TOKEN = "plantedword"  # nothing about it looks like a secret
WHEEL = "private-1.0-py3-none-any.whl"
TIE = '[tool.uv.sources]\nprivate = {{index = "corp"}}\n[[tool.uv.index]]\nname = "corp"\nexplicit = true\nurl = "{}"\n'
# The requirement, and a line of a requirements file or a table that says where it is.
PLACES = {
    "password": ("private @ http://me:${TOKEN}@HOST/files/WHEEL", ""),
    "path": ("private @ http://HOST/dl/${TOKEN}/files/WHEEL", ""),
    "query": ("private @ http://HOST/files/WHEEL?code=${TOKEN}", ""),
    "whole URL": ("private @ ${WHEEL_URL}", ""),
    "without a name": ("http://HOST/dl/${TOKEN}/files/WHEEL", ""),
    "index's password": ("private", "--index-url http://me:${TOKEN}@HOST/simple"),
    "index's path": ("private", "--extra-index-url http://HOST/dl/${TOKEN}/simple"),
    "whole index": ("private", "--extra-index-url ${INDEX_URL}"),
    "find-links": ("private", "--find-links http://HOST/dl/${TOKEN}/simple/private/"),
    "tie": ("private", TIE.format("http://HOST/dl/${TOKEN}/simple")),
    "tie's own variable": ("private", TIE.format("http://HOST/simple")),
}


@pytest.fixture
def server(tiny):
    index = Index([make_wheel("private", "1.0"), make_wheel("friend", "1.0")])
    index.token = TOKEN
    secret = f"{index.origin}/dl/{TOKEN}"
    tiny.env |= {"TOKEN": TOKEN, "WHEEL_URL": f"{secret}/files/{WHEEL}", "INDEX_URL": f"{secret}/simple"}
    tiny.env["XDG_CACHE_HOME"] = tiny.home
    tiny.venv = tiny.project / ".venv"
    yield index
    index.close()


def write_project_with(tiny, server, place):
    host = server.origin.removeprefix("http://")
    line, where = (
        text.replace("HOST", host).replace("WHEEL", WHEEL).replace(f"{WHEEL}_", "WHEEL_") for text in PLACES[place]
    )
    is_table = where.startswith("[")
    (tiny.project / "r.txt").write_text(f"{line}\n{'' if is_table else where}\n")
    table = f'[tool.tfsetup]\nrecipes = ["{tiny.recipes}"]\npython = "{PYTHON}"\nrequirements = ["r.txt"]\n'
    (tiny.project / "pyproject.toml").write_text(table + (where if is_table else ""))
    if place == "tie's own variable":
        tiny.env |= {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": TOKEN}


def assert_no_token(tiny, results):
    assert not [result.args for result in results if TOKEN in result.stdout + result.stderr]
    written = contents(tiny.project) | contents(tiny.home)
    assert not [path for path, content in written.items() if TOKEN in str(content)]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.sampled
def test_a_token_works_and_is_neither_stored_nor_printed(tiny, server, place):
    write_project_with(tiny, server, place)
    results = [tiny.tfsetup("lock"), tiny.tfsetup("install", "--no-verify", "--json")]
    assert tiny.packages()["private"] == "1.0"
    results += [tiny.tfsetup("install", "--no-verify", "friend"), tiny.tfsetup("rollback", "--no-verify")]
    results.append(tiny.by_hand("install", "friend"))  # uv can still read what tfsetup has written into the venv
    for name in ("TOKEN", "WHEEL_URL", "INDEX_URL", "UV_INDEX_CORP_PASSWORD"):
        tiny.env[name] = None
    results += [tiny.tfsetup("lock", "--check"), tiny.tfsetup("plan", "--json")]
    assert_no_token(tiny, results)


@pytest.mark.parametrize("place", ["path", "query", "whole URL", "whole index", "tie"])
def test_an_error_does_not_print_the_token(tiny, server, place):
    write_project_with(tiny, server, place)
    server.misbehave("private", 404)
    result = tiny.tfsetup("install", "--no-verify", "--json", expect=4)
    assert "404" in result.stderr
    assert_no_token(tiny, [result])


def test_a_token_in_a_repositorys_address(tiny, server):
    repository = write_project(tiny.root / "repository", "private", "1.0")
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
        run("git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words, cwd=repository)
    # git itself turns this address into the folder's, so it works only with the token filled in.
    rewrite = {"KEY_0": f"url.{repository.as_uri()}.insteadOf", "VALUE_0": f"{server.origin}/{TOKEN}/private"}
    tiny.env |= {f"GIT_CONFIG_{name}": value for name, value in {"COUNT": "1", **rewrite}.items()}
    line = f"private @ git+{server.origin}/${{TOKEN}}/private@main"
    results = [tiny.tfsetup("init", line, "--recipes", tiny.recipes, "--python", PYTHON), tiny.tfsetup("lock")]
    results += [tiny.tfsetup("install", "--no-verify", "--json") for _ in range(2)]
    assert [result.json["changed"] for result in results[2:]] == [True, False]
    assert (tiny.tfsetup("lock", "--json").json["changed"], tiny.packages()["private"]) == (False, "1.0")
    assert_no_token(tiny, results)


def test_a_variable_that_is_not_set_is_named_when_it_is_needed(tiny, server):
    write_project_with(tiny, server, "path")
    tiny.tfsetup("install", "--no-verify")
    tiny.env["TOKEN"] = None
    assert not tiny.tfsetup("install", "--no-verify", "--json").json["changed"]
    error = tiny.tfsetup("install", "--no-verify", "--json", "friend", expect=2).json["error"]
    assert (error["code"], "TOKEN" in error["fix"]) == ("variable-not-set", True)


def test_a_password_that_is_written_out_is_left_out_of_the_lock_and_still_used(tiny, server):
    write_project_with(tiny, server, "password")
    (file := tiny.project / "r.txt").write_text(file.read_text().replace("${TOKEN}", TOKEN))
    results = [tiny.tfsetup("lock"), tiny.tfsetup("install", "--no-verify", "--no-cache")]
    file.unlink()
    assert tiny.packages()["private"] == "1.0"
    assert_no_token(tiny, results)


@pytest.mark.parametrize("place", ["path", "index's path", "tie"])
@pytest.mark.sampled
def test_a_provisioning_file_names_the_variable_and_its_hosts_fill_it_in(tiny, server, place, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    write_project_with(tiny, server, place)
    result = tiny.tfsetup("provision", "--cpu", "--source=https://example.org/tfsetup-1-py3-none-any.whl")
    assert "/run/secrets/TOKEN" in result.stderr
    _, *arguments = settings_of(result.stdout, tiny.root / "host")
    forked(tiny, "install", "--venv", tiny.venv, "--no-verify", *arguments)
    assert tiny.packages()["private"] == "1.0"
    assert_no_token(tiny, [result])


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("https://me:secret@example.org/${VERSION}/x.whl", "https://example.org/${VERSION}/x.whl"),
        ("https://secret:x-oauth-basic@example.org/x", "https://example.org/x"),
        ("https://${USER}:secret@example.org/x", "https://example.org/x"),
        ("git+https://${TOKEN}:x-oauth-basic@example.org/x@v1", None),
        ("https://example.org/t/${TOKEN}/simple?private_token=${TOKEN}", None),
    ],
)
def test_only_a_variable_stays_in_a_stored_url(url, stored):
    assert without_credentials(url) == (stored or url)
