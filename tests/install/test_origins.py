"""A package comes from where the user said, or not at all. The usual index has a stranger's `mylib`."""

import hashlib
import re
import sys

import pytest
from support.forked import forked, install
from support.index import Index
from support.provisioning import settings_of
from support.recipe_edits import add_to_recipe
from support.running import require_python, run
from support.tiny import PYTHON
from support.wheels import make_wheel, write_project
from uv import find_uv_bin

OTHER_PYTHON = "3.10" if PYTHON != "3.10" else "3.11"
PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["{needs}"]\n'
UV_INDEX = '[[tool.uv.index]]\nname = "corp"\nurl = "{corp}"\n'
UV_TIE = '[tool.uv.sources]\nmylib = {{index = "corp"}}\n' + UV_INDEX + "explicit = true\n"
POETRY_SOURCE = '[[tool.poetry.source]]\nname = "corp"\nurl = "{corp}"\n'
POETRY_TIE = '[tool.poetry.dependencies]\nmylib = {{source = "corp"}}\n' + POETRY_SOURCE + 'priority = "explicit"\n'
FILES = {
    "uv tie": PROJECT + UV_TIE,
    "uv's first index": PROJECT + UV_INDEX,
    "uv's page of links": PROJECT + UV_TIE.replace("{corp}", "{corp}/mylib/") + 'format = "flat"\n',
    "uv path": PROJECT + '[tool.uv.sources]\nmylib = {{path = "../mylib"}}\n',
    "Poetry tie": POETRY_TIE,
    "Poetry 2 tie": PROJECT + POETRY_TIE,
    "Poetry 2 path": PROJECT + '[tool.poetry.dependencies]\nmylib = {{path = "../mylib", develop = true}}\n',
    "Poetry's primary source": PROJECT + POETRY_SOURCE,
    "Pipfile": '[[source]]\nname = "pypi"\nurl = "https://pypi.org/simple"\n[[source]]\nname = "corp"\nurl = "{corp}"\n'
    '[packages]\nmylib = {{index = "corp"}}\n',
}


def mylib(version, owner):
    return make_wheel("mylib", version, {"mylib.py": f"OWNER = {owner!r}"})


@pytest.fixture
def corp(tiny):
    index = Index([mylib("1.0", "us"), make_wheel("friend", "7.0"), make_wheel("numpy", "1.1")])
    tiny.index.wheels.update([mylib("1.0", "stranger"), mylib("9.0", "stranger")])
    tiny.index.wheels.update([make_wheel("needy", "1.0", requires=["mylib"])])
    write_project(tiny.root / "mylib", "mylib", "1.0", code="OWNER = 'us'")
    yield index
    index.close()


def write(tiny, corp, text, name="pyproject.toml", needs="mylib"):
    (tiny.project / name).write_text(text.format(corp=corp.url, needs=needs))
    return tiny.project / name


def owner(tiny):
    return tiny.python("import mylib; print(mylib.OWNER)")


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.sampled
def test_a_tie_holds_and_outlasts_its_file(tiny, corp, kind):
    install(tiny, "-r", write(tiny, corp, FILES[kind], "Pipfile" if kind == "Pipfile" else "pyproject.toml"))
    assert (owner(tiny), tiny.packages()["numpy"]) == ("us", "2.0")
    assert not install(tiny).json["changed"]
    install(tiny, "--upgrade", "--python", require_python(OTHER_PYTHON))
    assert owner(tiny) == "us"
    assert not tiny.index.downloads("mylib")


def test_an_explicit_index_serves_no_other_package(tiny, corp):
    install(tiny, "-r", write(tiny, corp, FILES["uv tie"]), "friend")
    assert tiny.packages()["friend"] == "1.0"


@pytest.mark.parametrize("kind", ["uv tie", "uv path"])
def test_a_tie_holds_for_a_dependencys_dependency_and_adds_no_package(tiny, corp, kind):
    install(tiny, "-r", write(tiny, corp, FILES[kind], needs="friend"))
    assert "mylib" not in tiny.packages()
    install(tiny, "needy")
    assert owner(tiny) == "us"
    assert not [path for path in tiny.index.requests if "mylib" in path]


@pytest.mark.parametrize("table", [UV_TIE, POETRY_TIE], ids=["uv", "Poetry"])
def test_an_editable_projects_ties_hold(tiny, corp, table):
    file = write_project(tiny.project / "app", "app", "1", ["mylib"]) / "pyproject.toml"
    file.write_text(file.read_text() + table.format(corp=corp.url))
    install(tiny, "-e", file.parent)
    assert owner(tiny) == "us"


def test_a_workspaces_member_has_the_ties_of_its_root(tiny, corp):
    write(tiny, corp, '[tool.uv.workspace]\nmembers = ["apps/*"]\n' + UV_TIE)
    (tiny.project / "apps/one").mkdir(parents=True)
    install(tiny, "-r", write(tiny, corp, PROJECT, "apps/one/pyproject.toml"))
    assert owner(tiny) == "us"


def test_a_new_tie_replaces_the_same_version_from_elsewhere_and_goes_with_its_file(tiny, corp):
    install(tiny, "-r", write(tiny, corp, PROJECT, needs="mylib==1.0"))
    install(tiny, "-r", write(tiny, corp, FILES["uv tie"], needs="mylib==1.0"))
    assert owner(tiny) == "us"
    install(tiny, "-r", write(tiny, corp, PROJECT, needs="mylib==1.0"))
    assert owner(tiny) == "stranger"


def test_an_earlier_requirement_keeps_its_index_when_another_file_names_others(tiny, corp):
    install(tiny, "-r", write(tiny, corp, "--index-url {corp}\nmylib", "first.txt"))
    install(tiny, "--upgrade", "-r", write(tiny, corp, "--find-links .\nfriend", "second.txt"))
    assert owner(tiny) == "us"


def test_a_tied_index_that_does_not_answer_is_not_left_out(tiny, corp):
    file = write(tiny, corp, FILES["uv's first index"])
    corp.close()
    tiny.env["UV_HTTP_RETRIES"] = "0"
    assert install(tiny, "-r", file, expect=4).json["error"]["code"] == "network-failed"


def test_a_tie_travels_in_locks_and_provisioning_files(tiny, corp):
    table = f'[tool.tfsetup]\nrecipes = ["{tiny.recipes}"]\npython = "{PYTHON}"\n'
    write(tiny, corp, PROJECT + table)
    tiny.tfsetup("lock")
    write(tiny, corp, PROJECT + table + UV_TIE)
    assert "sources" in tiny.tfsetup("lock", "--check", expect=2).stderr
    source = "--source=https://example.org/tfsetup-1-py3-none-any.whl"
    (tiny.project / "tfsetup.lock").unlink()
    script = tiny.tfsetup("provision", source, "--cpu", "--json").json["content"]
    tiny.tfsetup("lock")
    ways = {
        "project": ["--lock", tiny.project / "tfsetup.lock"],
        "venv": ["--lock", tiny.root / "project-venv/tfsetup/lock.txt"],
        "host": settings_of(script, tiny.root / "host")[1:],
    }
    for name, arguments in ways.items():
        tiny.venv = tiny.root / f"{name}-venv"
        install(tiny, *arguments)
        assert owner(tiny) == "us"


def test_overrides_and_exclusions_hold(tiny, corp):
    table = '[tool.uv]\noverride-dependencies = ["numpy>=2"]\nexclude-dependencies = ["mylib"]\n'
    install(tiny, "-r", write(tiny, corp, PROJECT + table, needs="pandas"), "needy")
    assert (tiny.packages()["numpy"], "mylib" in tiny.packages()) == ("2.0", False)
    both = write(tiny, corp, PROJECT + '[tool.uv]\noverride-dependencies = ["mylib>=1"]\n' + UV_TIE)
    assert install(tiny, "-r", both, expect=2).json["error"]["code"] == "unsupported-setting"


def test_exclude_newer_holds_for_the_users_packages(tiny, corp):
    tiny.index.dates = {mylib("1.0", "")[0]: "2020-01-01", mylib("9.0", "")[0]: "2024-01-01"}
    install(tiny, "-r", write(tiny, corp, PROJECT + "[tool.uv]\nexclude-newer = 2022-01-01T00:00:00Z\n"))
    assert tiny.packages()["mylib"] == "1.0"


def test_a_pylock_that_uv_exports_gives_its_packages(tiny, corp):
    write(tiny, corp, FILES["uv tie"])
    run(
        find_uv_bin(),
        "export",
        "-o",
        "pylock.toml",
        "-p",
        sys.executable,
        env=tiny.env | {"UV_NO_CONFIG": None},
        cwd=tiny.project,
    )
    install(tiny, "-r", tiny.project / "pylock.toml")
    assert owner(tiny) == "us"


def test_a_pylock_without_an_index_admits_only_its_own_files(tiny, corp):
    name, content = mylib("1.0", "us")
    wheel = (
        f'{{{{url = "{corp.origin}/files/{name}", hashes = {{{{sha256 = "{hashlib.sha256(content).hexdigest()}"}}}}}}}}'
    )
    text = (
        f'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "mylib"\nversion = "1.0"\nwheels = [{wheel}]\n'
    )
    error = install(tiny, "-r", write(tiny, corp, text, "pylock.toml"), expect=4).json["error"]
    assert error["code"] == "hash-mismatch"


@pytest.mark.parametrize("path", ["/home/alice/src/mylib", "/home/alice/work/mylib", "/colabtools/mylib-1.0.tar.gz"])
def test_a_missing_path_is_named_and_never_looked_up(tiny, corp, path):
    error = install(tiny, "-r", write(tiny, corp, f"mylib @ file://{path}", "r.txt"), expect=2).json["error"]
    assert error["message"] == f"mylib is to come from {path}, which does not exist"
    assert not [path for path in tiny.index.requests if "mylib" in path]


@pytest.mark.parametrize("change", ["another Python", "a package that needs a newer one"])
def test_a_package_installed_by_hand_from_a_private_index_is_not_replaced(tiny, corp, change):
    install(tiny)
    tiny.by_hand("install", "--default-index", corp.url, "mylib")
    tiny.index.wheels.update([make_wheel("needy", "2.0", requires=["mylib>=2"])])
    options = ["--python", require_python(OTHER_PYTHON)] if change == "another Python" else ["needy==2.0"]
    error = install(tiny, *options, expect=3).json["error"]
    assert (error["code"], owner(tiny)) == ("unknown-source", "us")
    forked(tiny, *error["commands"][0]["arguments"])
    assert owner(tiny) == "stranger"


@pytest.mark.parametrize("form", ["editable", "folder", "wheel"])
@pytest.mark.sampled
def test_a_path_with_a_hash_sign(tiny, form):
    (folder := tiny.root / "C#").mkdir()
    name, content = mylib("1.0", "us")
    (folder / name).write_bytes(content)
    project = write_project(folder / "lib", "mylib", "1.0", code="OWNER = 'us'")
    arguments = {"editable": ["-e", project], "folder": [project], "wheel": [folder / name]}[form]
    install(tiny, *arguments)
    assert owner(tiny) == "us"
    assert not install(tiny, *arguments).json["changed"]


def test_a_project_that_names_tensorflow_gets_that_distribution(tiny):
    install(tiny, "--cpu")
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    install(tiny, "tensorflow>=3")
    assert (tiny.release(), "tensorflow-cpu" in tiny.packages()) == ("tensorflow 3.1.0", False)
    assert not install(tiny).json["changed"]


def test_two_distributions_never_own_one_package(tiny):
    keras = {"keras/__init__.py": "pass"}
    tiny.index.wheels.update([make_wheel("keras", "3.0", keras), make_wheel("keras-nightly", "3.1", keras)])
    for name in ("ai-edge-tensorflow", "unknown-fork"):
        tiny.index.wheels.update([make_wheel(name, "1.0", {"tensorflow/__init__.py": "pass"})])
    tiny.index.wheels.update([make_wheel("edge", "1.0", requires=["ai-edge-tensorflow"])])
    add_to_recipe(tiny, "3.1.0", pins=[{"packages": {"keras": "3.0"}}])
    install(tiny, "--tf", "3.1")
    for arguments in (["edge", "--dry-run"], ["keras-nightly", "--dry-run"], ["unknown-fork"]):
        error = install(tiny, *arguments, expect=3).json["error"]
        assert re.search("write over the folder|both own tensorflow/__init__.py", error["message"])
    tiny.by_hand("install", "keras-nightly")
    assert "keras-nightly 3.1 was added" in forked(tiny, "status", "--venv", tiny.venv).stdout
    assert "pip uninstall keras-nightly" in install(tiny, expect=3).json["error"]["fix"]
