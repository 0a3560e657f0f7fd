"""A package is known by its hash, commit or path, and `rollback` brings back just what was there."""

import pytest
from support.forked import forked, install
from support.index import Index
from support.running import require_python, run
from support.tiny import PYTHON, contents
from support.wheels import make_wheel, write_project

OTHER_PYTHON = "3.10" if PYTHON != "3.10" else "3.11"


def rollback(tiny, *arguments, **options):
    return forked(tiny, "rollback", "--venv", tiny.venv, "--no-verify", "--json", *arguments, **options).json


def state(tiny):
    return tiny.python("import mine; print(mine.STATE)")


def publish(tiny, form, value):
    """Version 1.0 of the user's package with other code. Returns its requirement."""
    if form == "wheel":
        name, content = make_wheel("mine", "1.0", {"mine.py": f"STATE = {value!r}"})
        (tiny.project / name).write_bytes(content)
        return f"mine @ {(tiny.project / name).as_uri()}"
    folder = write_project(tiny.root / "mine", "mine", "1.0", code=f"STATE = {value!r}")
    if form == "folder":
        return f"mine @ {folder.as_uri()}"
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", value]):
        run("git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words, cwd=folder)
    return f"mine @ git+{folder.as_uri()}"


@pytest.mark.parametrize("form", ["git", "wheel", "folder"])
@pytest.mark.sampled
def test_other_code_of_the_same_version_is_installed_and_rolled_back(tiny, form):
    install(tiny, publish(tiny, form, "good"))
    publish(tiny, form, "broken")
    install(tiny, *["--upgrade"] * (form == "git"))
    assert state(tiny) == "broken"
    rollback(tiny)
    assert state(tiny) == "good"
    rollback(tiny)
    assert state(tiny) == "broken"


def test_an_earlier_lock_gives_its_own_commit(tiny):
    install(tiny, publish(tiny, "git", "good"))
    (tiny.root / "good.txt").write_bytes((tiny.venv / "tfsetup/lock.txt").read_bytes())
    publish(tiny, "git", "broken")
    install(tiny, "--upgrade")
    install(tiny, "--lock", tiny.root / "good.txt")
    assert state(tiny) == "good"


@pytest.mark.parametrize("form", ["git", "wheel"])
@pytest.mark.sampled
def test_a_projects_lock_that_has_moved_to_other_code_is_drift(team, tiny, form):
    team.write([publish(tiny, form, "old")], python=PYTHON, platforms=["linux-x86_64"])
    team.run("lock")
    team.install()
    publish(tiny, form, "newer")
    team.run("lock", "--upgrade")
    assert "tfsetup.lock has other versions of mine." in team.run("status")["drift"]
    team.install()
    assert (state(tiny), team.run("status")["drift"]) == ("newer", [])


@pytest.mark.parametrize("options", [[], ["--python"]], ids=["same Python", "another Python"])
def test_the_first_install_into_the_users_venv_is_undone_without_an_index(tiny, options):
    tiny.make_plain_venv()
    private = Index([make_wheel("numpy", "1.0", {"numpy/__init__.py": "PATCHED = 1"})])
    tiny.by_hand("install", "--default-index", private.url, "numpy")
    private.close()
    tiny.by_hand("install", "tensorflow==3.0.1", "friend")
    before = contents(tiny.site)
    options = [*options, require_python(OTHER_PYTHON)] if options else []
    install(tiny, "--tf", "3.1", "--threads", "2", "torch==2.0", *options)
    after, tiny.index.requests = tiny.packages(), []
    assert "restore tensorflow 3.0.1" in rollback(tiny, "--dry-run")["changes"]
    assert (rollback(tiny)["state"], tiny.index.requests) == ("unmanaged", [])
    assert {path: text for path, text in contents(tiny.site).items() if not path.startswith("_virtualenv")} == before
    assert run(tiny.venv / "bin/tf-tool").stdout == "ran\n"
    rollback(tiny)
    assert (tiny.packages(), tiny.manifest["request"]["settings"]["threads"]) == (after, 2)
    assert rollback(tiny)["state"] == "unmanaged"
    assert tiny.python("import numpy; print(numpy.PATCHED)") == "1"


def test_a_package_of_the_users_that_followed_the_release_goes_back_too(tiny):
    install(tiny, "--tf", "3.0", "tensorflow")
    tiny.by_hand("install", "tensorflow-text==3.0.0")
    before, added = tiny.packages(), tiny.manifest["added"]
    install(tiny, "--tf", "3.1")
    assert tiny.packages()["tensorflow-text"] == "3.1.0"
    rollback(tiny)
    assert (tiny.packages(), tiny.manifest["added"]) == (before, added)


@pytest.mark.parametrize("bound", [["--tf", "<3.1"], ["tensorflow<3.1"]], ids=["option", "requirement"])
@pytest.mark.sampled
def test_the_users_range_stays(tiny, bound):
    install(tiny, *bound)
    request = tiny.manifest["request"]
    install(tiny, "friend")
    rollback(tiny)
    assert tiny.manifest["request"] == request
    assert not install(tiny).json["changed"]


@pytest.mark.thorough
def test_the_range_stays_in_a_venv_of_the_last_release(tiny, last_released):
    for arguments in (["--tf", "<3.1"], ["friend"]):
        run(*last_released, *tiny.install_arguments(*arguments), env=tiny.env)
    rollback(tiny)
    assert "friend" not in tiny.packages()
    assert install(tiny, "--upgrade").json["plan"]["tensorflow"] == "3.0.1"


def test_another_python_is_one_change(tiny):
    install(tiny, "--tf", "3.0")
    install(tiny, "--tf", "3.1")
    tiny.by_hand("install", "friend")
    before = tiny.packages()
    install(tiny, "--python", require_python(OTHER_PYTHON))
    rollback(tiny)
    assert (tiny.packages(), tiny.site.parent.name) == (before, f"python{PYTHON}")
    assert run(tiny.venv / "bin/friend").stdout == "1.0\n"
