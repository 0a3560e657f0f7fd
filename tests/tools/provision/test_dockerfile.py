import json
import shlex
import shutil
import sys

import pytest
from support.debian import debian_with_python, fresh_debian
from support.docker import Build, instructions
from support.managed import poetry_folder, tools_environment
from support.running import AWKWARD_NAME, REAL_RELEASE, require, run, tfsetup
from support.tiny import PYTHON
from uv import find_uv_bin

from tfsetup.tools.bundle.own_wheel import WHEEL_NAME, build_own_wheel

DOCKER = ("provision", "--format", "dockerfile")


def write(tiny, *options, **run_options):
    """The tiny index lacks tfsetup's own packages, so they stay unlocked."""
    return tiny.tfsetup(*DOCKER, "--recipes", tiny.recipes, "--json", *options, **run_options).json


def checked(text):
    run(require("hadolint"), "-", stdin=text)
    assert len(instructions(text)) <= 20 and len(text.splitlines()) <= 35 and "reboot" not in text
    return instructions(text)


def test_the_layers_go_from_tfsetup_over_the_lock_to_the_code(managed, tiny):
    managed.write("tensorflow==3.0.*", "numpy<3", python=">=3.10")
    (tiny.project / ".python-version").write_text("3.12\n")
    (tiny.project / ".gitignore").write_text("# mine\n*.whl\n/data/\n")
    result = write(tiny, "--assume-gpu", "8.6", "-o", "Dockerfile")
    text = (tiny.project / "Dockerfile").read_text()
    steps = checked(text)
    assert (result["tensorflow"], steps[0]) == ("3.0.1", ("FROM", "python:3.12-slim"))
    assert [argument for kind, argument in steps if kind == "COPY"] == [
        f"tfsetup-tools.txt {WHEEL_NAME} /opt/tfsetup/",
        "tfsetup-files /opt/tfsetup/files/",
        f"pyproject.toml {managed.lock.name} .python-version ./",
        ". .",
    ]
    assert (tiny.project / WHEEL_NAME).read_bytes() == build_own_wheel() and "--tf" not in text
    ignored = (tiny.project / ".dockerignore").read_text().split()
    assert {"data", "**/.env", "**/.venv"} < {*ignored} and ignored.index("**/*.whl") < ignored.index(f"!{WHEEL_NAME}")
    run("hadolint", "-", stdin=text.replace("--no-cache-dir ", "").replace("python:3.12-slim", "python"), expect=1)


def test_the_users_dockerignore_stays_and_an_option_is_held_against_the_lock(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3")
    for options, line in ((["--cpu", "--with", "friend"], "friend"), (["--assume-gpu", "10.0"], "tensorflow==3.0.*")):
        assert write(tiny, *options, expect=3)["error"]["commands"][0]["arguments"] == ["add", line]
    assert {path.name for path in tiny.project.iterdir()} == {"pyproject.toml", "uv.lock"}
    (tiny.project / ".dockerignore").write_text("mine\n")
    write(tiny, "--cpu", "-o", "docker/Dockerfile")
    assert "COPY docker/tfsetup-tools.txt" in (tiny.project / "docker/Dockerfile").read_text()
    assert (tiny.project / ".dockerignore").read_text() == "mine\n"


def test_another_format_says_that_it_does_not_follow_the_lock(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3")
    assert "uv.lock is not followed" in tiny.tfsetup("provision", "--recipes", tiny.recipes).stderr


def test_tfsetups_own_lock_is_read_where_it_is(team, tiny):
    team.write(["pandas"], tf="3.0")
    team.run("lock")
    (tiny.project / ".python-version").write_text(PYTHON)
    steps = checked(team.run(*DOCKER, "--cpu")["content"])
    assert {("FROM", f"python:{PYTHON}-slim"), ("COPY", "tfsetup.lock /opt/tfsetup/files/")} < {*steps}
    assert not (tiny.project / "tfsetup-files/tfsetup.lock").exists()
    (tiny.project / ".python-version").write_text("3.9")
    assert team.run(*DOCKER, "--cpu", expect=3)["error"]["code"] == "lock-does-not-fit"


def test_a_users_text_stays_text_and_a_secret_stays_out(tiny):
    index = tiny.index.url.replace("://", "://me:${TOKEN}@")
    options = ["--cpu", "--kernel", AWKWARD_NAME, "--venv", '/a "b" $c\\d', "--user", "ml", "--with", "numpy<2"]
    write(tiny, *options, "--base-image", "debian:13", "--index-url", index, "-o", "Dockerfile", env={"TOKEN": "hush"})
    steps = checked(text := (tiny.project / "Dockerfile").read_text())
    assert ("ENV", 'VIRTUAL_ENV="/a \\"b\\" \\$c\\\\d"') in steps
    install = [argument for kind, argument in steps if kind == "RUN"][-1]
    words = run("sh", "-c", f"printf '%s\\n' {install.partition('tfsetup install')[2]}").stdout.splitlines()
    assert {f"--kernel={AWKWARD_NAME}", "--with=numpy<2", "--no-cache"} < {*words}
    assert install.startswith("--mount=type=secret,id=TOKEN") and "hush" not in text


@pytest.mark.thorough
@pytest.mark.parametrize(("url", "is_used"), [("https://example.org/tfsetup.git", True), ("file:///tfsetup", False)])
def test_a_tfsetup_from_git_names_its_commit_if_a_build_can_fetch_it(tiny, url, is_used):
    (tiny.root / WHEEL_NAME).write_bytes(build_own_wheel())
    install = ["pip", "install", "--no-deps", "--offline", "--no-cache", "--python", sys.executable]
    run(find_uv_bin(), *install, "--target", tiny.root / "site", tiny.root / WHEEL_NAME)
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "ab" * 20, "requested_revision": "main"}}
    (next((tiny.root / "site").glob("*.dist-info")) / "direct_url.json").write_text(json.dumps(origin))
    text = write(tiny, "--cpu", env={"PYTHONPATH": tiny.root / "site"})["content"]
    checked(text)
    assert (f"git+{url}@{'ab' * 20}" in text, (tiny.project / WHEEL_NAME).exists()) == (is_used, not is_used)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("uv", marks=pytest.mark.slow),
        *(pytest.param(k, marks=pytest.mark.long) for k in ("poetry", "none")),
    ],
)
@pytest.mark.xdist_group("provisioned")
def test_its_steps_give_a_verified_tensorflow_in_a_bare_root(kind, tmp_path, tmp_path_factory):
    (context := tmp_path / "demo").mkdir()
    here = {"cwd": context, "env": tools_environment(tmp_path, poetry_folder(tmp_path_factory))}
    lines = [f"tensorflow=={REAL_RELEASE}.*", "colorama==0.4.4"]
    options = ["--user", "ml", "--base-image", "debian:12"]
    if kind == "uv":
        run("uv", "init", "--python", "3.11", **here)
        run("uv", "add", "--no-sync", *lines, **here)
    elif kind == "poetry":
        run("poetry", "init", "-n", "--python", "~3.11", *(f"--dependency={line}" for line in lines), **here)
        run("poetry", "lock", **here)
    else:  # a root with Python 3.11 stands for the default base image
        options = ["--python", "3.11", "--tf", REAL_RELEASE, "--with", lines[1]]
    (context / ".env").write_text("SECRET=1\n")
    tfsetup(*DOCKER, "--cpu", *options, "-o", "Dockerfile", **here)
    text = (context / "Dockerfile").read_text()
    base = debian_with_python if kind == "none" else fresh_debian
    image = Build(base(tmp_path_factory).copy(tmp_path / "image"), context).carry_out(text)

    assert image.run("tfsetup status --json").json["state"] == "verified"
    code = f"import colorama, tensorflow{', demo' if kind == 'uv' else ''}; print(colorama.__version__)"
    assert image.run(f"python -c {shlex.quote(code)}").stdout == "0.4.4\n"
    assert image.run("find / -xdev -name .env -o -path '*/.cache/*' -size +1M 2>/dev/null", expect=None).stdout == ""
    shutil.rmtree(tmp_path)
