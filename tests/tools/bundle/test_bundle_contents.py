"""Source packages, a project's lock, a Python and spare stacks travel in a bundle. The index is gone at the install."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import tomli
import tomli_w
from choose.test_retry import WITH_STAND_IN_OPS
from support.index import Index
from support.running import STANDIN, run
from support.tiny import CUDA_PINS, PYTHON, contents
from support.tiny_keras import WHICH_KERAS, add_keras
from support.travel import add_empty_tools, offer_python, source_tree, tar_gz
from support.wheels import make_wheel
from uv import find_uv_bin

from tfsetup.tools.bundle import starter


@pytest.fixture
def bundle(tiny):
    add_empty_tools(tiny)

    def make(*options, **run_options):
        return tiny.tfsetup("bundle", tiny.root / "b", "--recipes", tiny.recipes, "--json", *options, **run_options)

    return make


def machine(tiny, **facts):
    (tiny.root / "machine.json").write_text(json.dumps({"os": "linux", "arch": "x86_64", **facts}))
    return f"--machine={tiny.root / 'machine.json'}"


def from_bundle(tiny):
    tiny.index.wheels.clear()
    shutil.rmtree(tiny.root / "cache", ignore_errors=True)
    return ["install", "--from", tiny.root / "b", "--venv", tiny.venv, "--json"]


def test_source_packages_become_wheels_and_the_requirements_choose_the_release(tiny, bundle):
    sources = tiny.root / "sources"
    folder, repository = source_tree(sources / "a", "mine"), source_tree(sources / "b", "checked")
    run(
        "sh",
        "-ec",
        "git init -q; git add .; git -c user.name=a -c user.email=a@example.org commit -qm a",
        cwd=repository,
    )
    (sources / "old-1.0.tar.gz").write_bytes(tar_gz(source_tree(sources / "old-1.0", "old")))
    lines = [f"--find-links {sources}", "old", "laggard", str(folder), f"checked @ git+{repository.as_uri()}"]
    (tiny.project / "requirements.txt").write_text("\n".join(lines))
    assert bundle("-r", "requirements.txt").json["plan"]["tensorflow"] == "3.0.1"

    shutil.rmtree(sources)
    tiny.tfsetup(*from_bundle(tiny), "--no-verify")
    assert tiny.python("import mine, checked, old; print(old.__version__)") == "1.0"
    assert not tiny.tfsetup(*from_bundle(tiny), "--no-verify").json["changed"]


@pytest.mark.parametrize(
    ("facts", "cause"),
    [({"arch": "aarch64"}, "is not for Python"), ({"libc": {"name": "glibc", "version": "2.28"}}, "glibc 2.28")],
)
def test_a_compiled_package_for_another_system_is_refused_by_name(tiny, bundle, facts, cause):
    for path in tiny.recipes.iterdir():
        path.write_text(path.read_text().replace("x86_64", facts.get("arch", "x86_64")))
    folder = source_tree(tiny.root / "native", "native", tags="py3-none-linux_x86_64")
    error = bundle("--with", folder, machine(tiny, pythons=[PYTHON], **facts), expect=3).json["error"]
    assert error["message"].startswith("native 1.0 has no wheel") and cause in error["message"]
    assert not (tiny.root / "b").exists()


def test_a_projects_lock_decides(tiny, bundle):
    table = f'[tool.tfsetup]\nwith = ["friend"]\nthreads = 3\nrecipes = ["{tiny.recipes}"]\n'
    (tiny.project / "pyproject.toml").write_text(table)
    tiny.tfsetup("lock")
    tiny.index.wheels.update([make_wheel("friend", "2.0")])
    bundle()
    result = tiny.tfsetup(*from_bundle(tiny), "--no-verify", cwd=tiny.root).json
    assert (tiny.packages()["friend"], result["plan"]["env"]["TF_NUM_INTRAOP_THREADS"]) == ("1.0", "3")

    (tiny.project / "pyproject.toml").write_text(table.replace("friend", "pandas"))
    assert bundle(expect=2).json["error"]["code"] == "lock-stale"


def test_keras_2_travels(tiny, bundle):
    add_keras(tiny)
    bundle("--tf", "3.1", "--keras", "2")
    tiny.tfsetup(*from_bundle(tiny), "--no-verify")
    assert tiny.python(WHICH_KERAS) == "2.0"


def test_a_python_that_the_target_lacks_travels(tiny, bundle, monkeypatch):
    hidden = {"UV_PYTHON_INSTALL_DIR": tiny.root / "pythons"}
    bundle("--python", "3.9", machine(tiny, pythons=[PYTHON]), env=hidden | offer_python(tiny.root, "3.9"))
    shutil.rmtree(tiny.root / "offered")
    assert "not unpacked" in tiny.tfsetup(*from_bundle(tiny), "--dry-run", env=hidden, expect=3).stderr
    assert not list(tiny.root.glob("pythons/cpython*"))
    tiny.tfsetup(*from_bundle(tiny), "--no-verify", env=hidden)
    assert tiny.python("import sys, tensorflow; print(sys.version_info[:2])") == "(3, 9)"

    # The starter unpacks one for tfsetup itself in the same way.
    monkeypatch.setenv("UV_PYTHON_SEARCH_PATH", str(tiny.root))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tiny.root / "none"))
    (tiny.root / "scratch").mkdir()
    uv, venv = Path(find_uv_bin()), tiny.root / "scratch/venv"
    assert not starter.make_venv(uv, "3.9", [], venv)
    assert starter.make_venv(uv, "3.9", list(tiny.root.glob("b/python/*")), venv)
    assert run(venv / "bin/python", "-V").stdout.startswith("Python 3.9.")


def test_a_python_that_cannot_travel_is_refused_unless_it_was_named(tiny, bundle):
    without_python = machine(tiny, pythons=["3.6.8"])
    error = bundle(without_python, expect=3).json["error"]
    assert error["code"] == "no-python" and error["fix"].endswith("--python 3.15")
    assert "the bundle lacks it" in bundle(without_python, "--python", "3.15").stderr


def test_an_install_moves_to_the_spare_stacks_and_stays_there(tiny, bundle):
    path = tiny.recipes / "3.1.0.toml"
    recipe = tomli.loads(path.read_text())
    stacks = recipe["cuda"]["stacks"]
    stacks.append(stacks[0] | {"name": "second", "packages": CUDA_PINS | {"nvidia-cudnn-cu12": "9.5"}})
    path.write_text(tomli_w.dumps(recipe))
    bundle("--gpu", "--retries", "2", standin=True)

    def install():
        ops = json.dumps([[["3.0.1", "9.1"]], "convolution", "GPU:0", "wrong values"])
        result = run(STANDIN, sys.executable, "-c", WITH_STAND_IN_OPS, ops, *from_bundle(tiny), env=tiny.env).json
        return result["changed"], [(each["tensorflow"], each["stack"]) for each in result["attempts"]]

    assert install() == (True, [("3.1.0", "tiny"), ("3.1.0", "second")])
    assert (tiny.release(), tiny.manifest["state"]) == ("tensorflow 3.0.1", "verified")
    assert install() == (False, [])


def test_a_tied_package_and_one_behind_a_token_travel_without_the_token(tiny, bundle):
    corp = Index([make_wheel("mylib", "1.0"), make_wheel("direct", "1.0")])
    corp.token = tiny.env["TOKEN"] = "plantedword"
    tiny.index.wheels.update([make_wheel("mylib", "9.0")])
    base = f"{corp.origin}/dl/${{TOKEN}}"
    project = {"dependencies": ["mylib", f"direct @ {base}/files/direct-1.0-py3-none-any.whl"]}
    uv = {"sources": {"mylib": {"index": "a"}}, "index": [{"name": "a", "url": f"{base}/simple", "explicit": True}]}
    (tiny.project / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": {"uv": uv}}))
    results = [bundle("-r", "pyproject.toml")]
    wheels = dict(tiny.index.wheels)
    results.append(tiny.tfsetup(*from_bundle(tiny), "--no-verify"))
    assert (tiny.packages()["mylib"], tiny.packages()["direct"]) == ("1.0", "1.0")

    tiny.index.wheels.update(wheels)
    tiny.install("--upgrade")
    corp.close()
    assert tiny.packages()["mylib"] == "1.0"
    assert corp.token not in str([results, contents(tiny.root / "b"), contents(tiny.venv)])
