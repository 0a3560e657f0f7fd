import ssl

import pytest
import trustme
from support.index import Index
from support.tiny import contents, tiny_wheels

# uv's own retries are off, so that it is tfsetup's that are tested.
IMPATIENT = {"UV_HTTP_TIMEOUT": "1", "UV_HTTP_RETRIES": "0"}
FAULTS = [
    ("drop", "network-failed"),
    (429, "index-unavailable"),
    (503, "index-unavailable"),
    ("stall", "network-stalled"),
    ("truncate", "wheel-damaged"),
    ("alter", "hash-mismatch"),
]
NOWHERE = "http://127.0.0.1:1/simple"


@pytest.mark.parametrize("fault", [fault for fault, _ in FAULTS])
@pytest.mark.sampled
def test_a_passing_fault_is_retried(tiny, fault):
    tiny.index.misbehave("tensorflow_cpu", fault, times=1)
    tiny.install(env=IMPATIENT)
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert len(tiny.index.downloads("tensorflow_cpu")) == 2
    assert not (tiny.site / "intruder.py").exists()


@pytest.mark.parametrize(("fault", "code"), FAULTS)
@pytest.mark.sampled
def test_a_lasting_fault_exits_4_and_loses_nothing(tiny, fault, code):
    tiny.install("--tf", "3.0")
    before = contents(tiny.venv)
    tiny.index.misbehave("tensorflow_cpu-3.1", fault)
    error = tiny.install("--upgrade", env=IMPATIENT, expect=4)["error"]
    assert error["code"] == code, error
    assert error["fix"]
    assert contents(tiny.venv) == before
    assert tiny.litter() == []
    tiny.index.behave()
    tiny.install("--upgrade")
    assert tiny.release() == "tensorflow-cpu 3.1.0"


@pytest.mark.thorough
def test_finished_downloads_are_kept(tiny):
    tiny.index.misbehave("tensorflow_cpu", "stall")
    tiny.install(env=IMPATIENT, expect=4)
    tiny.index.behave()
    tiny.index.requests.clear()
    tiny.install()
    assert tiny.index.downloads() == ["/files/tensorflow_cpu-3.1.0-py3-none-any.whl"]


def test_an_index_that_is_not_there(tiny):
    assert tiny.install("--index-url", NOWHERE, env=IMPATIENT, expect=4)["error"]["code"] == "network-failed"
    assert list(tiny.project.iterdir()) == []


@pytest.mark.parametrize("way", ["option", "PIP_INDEX_URL", "UV_INDEX_URL", "pip.conf", "uv.toml", "extra index"])
@pytest.mark.sampled
def test_the_index_is_taken_from_where_people_set_it_and_not_from_a_nearby_project(tiny, way):
    url, config = tiny.index.url, tiny.root / "config"
    (tiny.project / "uv.toml").write_text(f'index-url = "{NOWHERE}"\n')
    (tiny.root / "pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["numpy==0.9"]\n')
    env = {"UV_DEFAULT_INDEX": None, "UV_NO_CONFIG": None, "XDG_CONFIG_HOME": config}
    if way == "pip.conf":
        (config / "pip").mkdir(parents=True)
        (config / "pip/pip.conf").write_text(
            f"[global]\nindex-url = {NOWHERE}\n[install]\nindex_url = {url}\nextra-index-url =\nfind-links =\n"
        )
        env["PIP_CONFIG_FILE"] = None
    elif way == "uv.toml":
        (config / "uv").mkdir(parents=True)
        (config / "uv/uv.toml").write_text(f'[[index]]\nurl = "{url}"\ndefault = true\n')
    elif way == "extra index":
        (tiny.root / "empty").mkdir()
        env |= {"PIP_INDEX_URL": (tiny.root / "empty").as_uri(), "PIP_EXTRA_INDEX_URL": f"file:///gone {url}"}
    elif way != "option":
        env[way] = url
    tiny.install(*(["--index-url", url] if way == "option" else []), env=env)
    assert tiny.packages()["numpy"] == "2.0"


@pytest.mark.parametrize("arguments", [[], ["--with", "friend"]])
def test_an_extra_index_that_has_a_pin_for_another_python_only(tiny, arguments):
    partial = Index((name.replace("py3-none", "cp27-cp27m"), content) for name, content in tiny_wheels())
    tiny.install(*arguments, env={"PIP_EXTRA_INDEX_URL": partial.url})
    partial.close()
    assert tiny.packages()["numpy"] == "2.0"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "PIP_PROXY"])
def test_a_proxy_is_used(tiny, variable):
    tiny.install("--index-url", NOWHERE, env={variable: tiny.index.origin})
    assert tiny.index.downloads("tensorflow_cpu")


@pytest.mark.parametrize("variable", ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
@pytest.mark.sampled
def test_a_private_certificate_authority(tiny, variable):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tiny.root / "ca.pem")
    index = Index(tiny_wheels(), tls=context)
    env = IMPATIENT | {"XDG_CACHE_HOME": tiny.home}
    assert tiny.install("--index-url", index.url, env=env, expect=4)["error"]["code"] == "tls-untrusted"
    tiny.install("--index-url", index.url, env=env | {variable: tiny.root / "ca.pem"})
    index.close()
    assert tiny.release() == "tensorflow-cpu 3.1.0"


def test_credentials_work_and_are_never_shown_or_stored(tiny):
    tiny.index.login = "me:s3cret"
    origin = tiny.index.origin.replace("//", "//me:s3cret@")
    wheel = f"friend @ {origin}/files/friend-1.0-py3-none-any.whl"
    arguments = ("--index-url", f"{origin}/simple", "--with", wheel)
    shown = [tiny.tfsetup(*tiny.install_arguments(*arguments))]
    assert tiny.install(*arguments)["changed"] is False
    tiny.index.login = "me:changed"
    shown.append(tiny.tfsetup(*tiny.install_arguments(*arguments, "--tf", "3.0", "--no-cache"), expect=4))
    assert shown[1].json["error"]["code"] == "index-refused"
    assert not any("s3cret" in result.stdout + result.stderr for result in shown)
    assert [path for path, content in contents(tiny.venv).items() if "s3cret" in str(content)] == []
