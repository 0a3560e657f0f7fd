"""All that pip takes: source packages, repositories, folders, other indexes and hashes."""

import hashlib
import socket
import sys
import zipfile
from pathlib import Path

import pytest
from support.forked import install
from support.index import Index
from support.recipe_edits import add_to_recipe
from support.running import run
from support.tiny import tiny_wheels
from support.wheels import make_sdist, make_wheel, write_project

from tfsetup.model.base import decode
from tfsetup.model.records import PlanRecord
from tfsetup.packages.builds import build_wheel, without_wheels
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.lock import read_lock
from tfsetup.packages.uv import Uv, UvResolver


def requiring(tiny, text, *arguments, name="r.txt", **options):
    (tiny.root / name).write_text(text)
    return install(tiny, "-r", name, *arguments, **options)


def commit(folder, code):
    write_project(folder, "gitdep", "1.0", code=code)
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "change"]):
        run("git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words, cwd=folder)
    return run("git", "rev-parse", "HEAD", cwd=folder).stdout.strip()


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def other():
    index = Index([make_wheel("private", "1.0", requires=["numpy"])])
    yield index
    index.close()


def test_a_source_package_is_built_and_locked_with_its_hash(tiny):
    name, content = make_sdist("plain", "1.0")
    tiny.index.wheels[name] = content
    assert "--no-only-wheels" in install(tiny, "plain", "--only-wheels", expect=3).json["error"]["fix"]
    install(tiny, "plain")
    assert tiny.python("import plain; print(plain.__version__)") == "1.0"
    assert sha256(content) in (tiny.venv / "tfsetup/lock.txt").read_text()


def test_a_failed_build_names_the_package_and_quotes_its_error(tiny):
    noisy = "print('noise\\n' * 300); raise SystemExit('fatal error: zlib.h: No such file')"
    tiny.index.wheels.update([make_sdist("broken", "1.0", before=noisy)])
    error = install(tiny, "broken", expect=4).json["error"]
    assert error["code"] == "build-failed"
    assert error["message"].splitlines()[:2] == [
        "broken==1.0 could not be built from source",
        "fatal error: zlib.h: No such file",
    ]
    assert "noise" not in error["message"]
    assert not tiny.venv.exists()


def test_a_git_requirement_stays_on_its_commit_until_an_upgrade(tiny):
    repository = tiny.root / "repository"
    first, line = commit(repository, "n = 1"), f"gitdep @ git+{repository.as_uri()}@main"
    assert install(tiny, line, "--only-wheels", "--dry-run", expect=3).json["error"]["code"] == "no-wheel"
    install(tiny, line)
    commit(repository, "n = 2")
    assert install(tiny, "friend").json["changes"] == ["add friend 1.0"]
    assert first in (tiny.venv / "tfsetup/lock.txt").read_text()
    install(tiny, "--upgrade")
    assert tiny.python("import gitdep; print(gitdep.n)") == "2"


def test_an_editable_project_chooses_the_release_and_its_new_dependencies_are_noticed(tiny):
    folder = write_project(tiny.root / "my project", "mine", "1.0", ["tensorflow<3.1"])
    assert install(tiny, "-e", folder).json["plan"]["tensorflow"] == "3.0.1"
    assert install(tiny, "-e", folder).json["changed"] is False
    write_project(folder, "mine", "1.0", ["tensorflow<3.1", "friend"], code="edited = True")
    install(tiny, "-e", folder)
    assert tiny.python("import mine, friend; print(mine.edited)") == "True"
    assert install(tiny).json["changed"] is False
    install(tiny, "--without", "mine")
    assert tiny.packages().keys().isdisjoint(["mine", "friend"])


def test_wheels_are_built_for_a_bundle(tiny):
    tiny.index.wheels.update([make_sdist("plain", "1.0")])
    commit(tiny.root / "repository", "n = 1")
    shown = install(tiny, "plain", "friend", f"git+{(tiny.root / 'repository').as_uri()}").json["plan"]
    plan = decode(shown, PlanRecord, "the plan", "")
    lock = read_lock(tiny.venv / "tfsetup/lock.txt")
    uv = Uv(IndexSettings(uv_environment={"UV_DEFAULT_INDEX": tiny.index.url, "UV_NO_CONFIG": "1"}), tiny.root / "c")
    entries = without_wheels(lock, plan, UvResolver(uv, tiny.root, ["--python", sys.executable]))
    wheels = [build_wheel(entry, lock, plan, uv, Path(sys.executable), tiny.project) for entry in entries]
    assert sorted(zipfile.ZipFile(wheel).namelist()[0] for wheel in wheels) == ["gitdep.py", "plain.py"]


@pytest.mark.parametrize("option", ["--extra-index-url {}", "--index-url {}"])
def test_another_index_supplies_the_users_packages_and_never_the_recipes(tiny, other, option):
    impostor = {"impostor.py": "pass"}
    other.wheels.update([make_wheel("numpy", "2.0", impostor), make_wheel("tensorflow-cpu", "3.1.0+mine", impostor)])
    plan = requiring(tiny, f"{option.format(other.url)}\nprivate\n").json["plan"]
    assert tiny.packages() == {"tensorflow-cpu": "3.1.0", "numpy": "2.0", "pip": "1.0", "private": "1.0"}
    assert not (tiny.site / "impostor.py").exists()
    assert any(other.url in reason for reason in plan["reasons"])
    install(tiny, "--lock", tiny.venv / "tfsetup/lock.txt", "--venv", tiny.root / "copy", "--no-cache")
    assert list((tiny.root / "copy").glob("lib/*/site-packages/private"))


def test_a_dead_extra_index_in_pips_configuration_is_dropped_with_a_warning(tiny):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/simple"
        (tiny.root / "pip.conf").write_text(f"[global]\nextra-index-url = {url}\nretries = 0\n")
        tiny.env["PIP_CONFIG_FILE"] = tiny.root / "pip.conf"
        said = " ".join(install(tiny).stderr.split())
    assert said.count(f"The extra index {url} does not answer") == 1
    assert "pip.conf" in said


def test_a_files_hashes_are_enforced(tiny):
    right = sha256(dict(tiny_wheels())["friend-1.0-py3-none-any.whl"])
    requiring(tiny, f"friend==1.0 \\\n  --hash={right}\n")
    error = requiring(tiny, f"friend==1.0 --hash=sha256:{'0' * 64}\n", expect=4).json["error"]
    assert error["code"] == "hash-mismatch"
    wrong_sha512 = f"friend==1.0 --hash=sha512:{'0' * 128}\n"
    assert requiring(tiny, wrong_sha512, "--venv", tiny.root / "new", expect=4).json["error"]["code"] == "hash-mismatch"


def test_a_recipes_source_pin_is_built_only_with_its_hash(tiny):
    name, content = make_sdist("colours", "1.1")
    tiny.index.wheels[name] = content
    pin = {"package": "colours", "version": "1.1", "sha256": hashlib.sha256(content).hexdigest()}
    add_to_recipe(tiny, "3.1.0", pins=[{"packages": {"colours": "1.1"}}], source_pins=[pin])
    install(tiny, "--only-wheels")
    assert tiny.packages()["colours"] == "1.1"
    tiny.index.wheels[name] = make_sdist("colours", "1.1", code="altered = True")[1]
    error = install(tiny, "--venv", tiny.root / "new", "--no-cache", expect=4).json["error"]
    assert error["code"] == "hash-mismatch"


def test_what_only_conda_has_is_skipped_or_freed_and_named(tiny):
    plan = requiring(tiny, "dependencies: [friend=7.7, conda-only=1.0, pandas=1.0, numpy=2.0]\n", name="e.yml").json
    assert {"friend": "1.0", "pandas": "1.0", "numpy": "1.5"}.items() <= tiny.packages().items()
    reasons = " ".join(plan["plan"]["reasons"])
    assert "conda-only" in reasons
    assert "Taken in other versions than conda's: friend" in reasons
    assert install(tiny, "-r", "e.yml").json["changed"] is False
