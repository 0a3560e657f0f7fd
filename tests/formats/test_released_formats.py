"""What each release stored still opens whole. The folders beside this file are never edited."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
import tomli
from support.running import run

from tfsetup.environment.activation import SCRIPT_PATCHES
from tfsetup.environment.venv import Venv
from tfsetup.packages.lock import read_lock
from tfsetup.packages.project_lock import read_project_lock
from tfsetup.payload.startup import users_environment
from tfsetup.recipes.format1 import Recipe1
from tfsetup.recipes.load import load_recipes
from tfsetup.request.machines import read_machine
from tfsetup.tools.bundle.folder import open_bundle


def samples(pattern):
    folders = sorted(path.parent for path in Path(__file__).parent.glob(pattern))
    return pytest.mark.parametrize("release", folders, ids=lambda path: path.name)


def assert_holds(value, stored):
    """Later releases may add keys, and must keep every stored one."""
    if isinstance(stored, dict):
        for key, item in stored.items():
            assert_holds(value[key] if isinstance(value, dict) else getattr(value, key), item)
    elif isinstance(stored, list):
        for present, item in zip(value, stored, strict=True):
            assert_holds(present, item)
    else:
        assert value == stored


def stored_json(path):
    return {key: value for key, value in json.loads(path.read_text()).items() if key != "schema"}


@samples("*/manifest.json")
def test_manifest(release, tmp_path):
    shutil.copytree(release, tmp_path / "tfsetup")
    assert_holds(Venv(tmp_path).read_manifest(), stored_json(release / "manifest.json"))


@samples("*/machine.json")
def test_machine_file(release):
    assert_holds(read_machine(release / "machine.json"), stored_json(release / "machine.json"))


@samples("*/recipe.toml")
def test_recipe(release):
    stored = tomli.loads((release / "recipe.toml").read_text())
    assert_holds(msgspec.convert(stored, Recipe1), stored)
    recipe = load_recipes([release]).releases[0]
    cpu, cuda = recipe.builds
    assert_holds(recipe, {key: stored[key] for key in ("version", "other_patches", "limits")})
    assert_holds(cuda.cuda, {key: value for key, value in stored["cuda"].items() if key != "platforms"})
    for build, size, distribution in ((cpu, 10, "tensorflow-cpu"), (cuda, 20, "tensorflow")):
        assert recipe.pythons(build, "linux-x86_64") == stored["platforms"][0]["pythons"]
        assert build.platform("linux-x86_64").download_bytes == size
        assert recipe.packages(build, "linux-x86_64", "3.11") == {"numpy": "2.0", "pip": "1.0", distribution: "3.1.0"}


@samples("*/bundle.json")
def test_bundle(release):
    assert_holds(open_bundle(release).contents, stored_json(release / "bundle.json"))


@samples("*/lock.txt")
def test_lock(release):
    lock = read_lock(release / "lock.txt")
    header = (release / "lock.txt").read_text().splitlines()[0].partition(": ")[2]
    assert_holds(lock.metadata, msgspec.json.decode(header))
    manifest = stored_json(release / "manifest.json")
    assert (lock.versions, lock.stack_versions) == (manifest["installed"], manifest.get("stack", {}))


@samples("*/tfsetup.lock")
def test_project_lock(release):
    header = (release / "tfsetup.lock").read_text().splitlines()[1].partition(": ")[2]
    assert_holds(read_project_lock(release / "tfsetup.lock").header, msgspec.json.decode(header))


@samples("*/activate.sh")
def test_what_a_released_hook_sets_is_known_as_a_hooks(release):
    output = run("env", "-i", "VIRTUAL_ENV=/srv/venv", "/bin/sh", "-c", '. "$0"; env', release / "activate.sh").stdout
    activated = dict(line.split("=", 1) for line in output.splitlines())
    assert activated["CUDA_HOME"] == "/srv/venv/cuda"
    assert not [name for name in users_environment(activated) if name.startswith(("CUDA", "TF"))]


@samples("*/activation-ties.json")
def test_the_lines_put_into_activation_scripts_are_still_recognised(release):
    """Otherwise an install would add them twice, and an uninstall would leave them."""
    known = {text for patches in SCRIPT_PATCHES.values() for text in patches.values()}
    assert set(json.loads((release / "activation-ties.json").read_text())) <= known
