"""A stack from conda-forge, with tiny packages in a mirror of the channel."""

import json
import shutil

import pytest
from support.cuda_recipes import with_conda_stack
from support.running import run
from support.tiny import CUDA_PINS, contents
from support.travel import add_empty_tools
from support.wheels import make_wheel
from uv import find_uv_bin

STACK = {"cudatoolkit": "10.0", "cudnn": "7.6"}
LOAD = "import ctypes, tensorflow; print(*(ctypes.CDLL(name)._name for name in ('libcudart.so.10.0', 'libcudnn.so.7')))"


@pytest.fixture
def mirror(tiny):
    """The tiny releases are too recent for the planner to take CUDA 10, so one of them is called 2.3."""
    recipe = (tiny.recipes / "3.0.1.toml").read_text().replace("3.0.1", "2.3.9").replace("3.0.", "2.3.")
    (tiny.recipes / "2.3.9.toml").write_text(recipe)
    files = {"tensorflow/__init__.py": "__version__ = '2.3.9'\n"}
    tiny.index.wheels.update(make_wheel(name, "2.3.9", files, ["numpy"]) for name in ("tensorflow", "tensorflow-cpu"))
    tiny.index.wheels.update(make_wheel(name, version) for name, version in STACK.items())  # a stranger's
    folder = tiny.root / "mirrors/conda-forge"
    (folder / "linux-64").mkdir(parents=True)
    for name, content in with_conda_stack(tiny, "2.3.9").items():
        (folder / "linux-64" / name).write_bytes(content)
    tiny.env |= {"TFSETUP_CONDA_MIRROR": folder, "CONDA_CHANNEL_ALIAS": None, "CONDARC": tiny.root / "condarc"}
    yield folder
    assert not [path for path in tiny.index.requests if "/cudatoolkit" in path or "/cudnn" in path]


def install(tiny, *options, **more):
    return tiny.install("--gpu", "--tf", "2.3", *options, standin=True, **more)


def test_it_is_installed_repaired_replaced_and_rolled_back(tiny, mirror):
    install(tiny)
    assert (tiny.stack(), tiny.python(LOAD)) == (STACK, "libcudart.so.10.0 libcudnn.so.7")
    assert (tiny.venv / "cuda/nvvm/libdevice/libdevice.10.bc").read_text() == "BC"
    assert (tiny.venv / "tfsetup/stack/cudnn-7.6.dist-info/licenses/LICENCE").exists()
    assert not list(tiny.root.rglob("outside"))
    assert install(tiny)["changed"] is False

    shutil.rmtree(mirror)  # from here on, the cache has them
    (tiny.venv / "tfsetup/stack/nvidia/cudnn/lib/libcudnn.so.7.6.5").unlink()
    assert install(tiny)["changes"] == ["reinstall cudnn, which lacks files"]
    tiny.install("--tf", "3.1", standin=True)
    assert tiny.stack() == CUDA_PINS
    assert not list(tiny.venv.rglob("libcudnn.so.7*"))
    tiny.tfsetup("rollback", "--venv", tiny.venv, "--no-verify", standin=True)
    assert (tiny.stack(), tiny.python(LOAD)) == (STACK, "libcudart.so.10.0 libcudnn.so.7")

    free = tiny.tfsetup("uninstall", "--venv", tiny.venv, "--json").json["free_cache"]
    run("sh", "-c", free, env=tiny.env)
    assert not tiny.venv.exists() and not list((tiny.root / "cache").rglob("libcudnn.so.7*"))


def test_a_file_with_another_hash_is_refused_and_nothing_changes(tiny, mirror):
    tiny.install("--cpu")
    before = contents(tiny.venv)
    (mirror / "linux-64/cudnn-7.6-0.tar.bz2").write_bytes(b"another")
    error = install(tiny, expect=4)["error"]
    assert error["code"] == "hash-mismatch" and "TFSETUP_CONDA_MIRROR" in error["fix"]
    assert contents(tiny.venv) == before


def test_an_edit_in_the_cache_reaches_no_venv(tiny, mirror):
    install(tiny)
    shutil.rmtree(tiny.venv)
    next((tiny.root / "cache").rglob("libdevice.10.bc")).write_text("xx")
    install(tiny)
    assert (tiny.venv / "cuda/nvvm/libdevice/libdevice.10.bc").read_text() == "BC"


@pytest.mark.parametrize("setting", ["channel_alias: {}", "custom_channels:\r\n  conda-forge: {}/", None])
@pytest.mark.sampled
def test_condas_own_settings_name_the_mirror(tiny, mirror, setting):
    server = mirror.parent.as_uri()
    (tiny.root / "condarc").write_text((setting or "").format(server), "utf-8-sig")
    install(tiny, env={"TFSETUP_CONDA_MIRROR": None, "CONDA_CHANNEL_ALIAS": None if setting else server})
    assert tiny.stack() == STACK


def test_a_lock_has_them_by_hash_and_pip_passes_them_over(tiny, mirror):
    install(tiny)
    lock = shutil.move(tiny.venv / "tfsetup/lock.txt", tiny.root / "lock.txt")
    assert "#| cudnn==7.6 --conda=linux-64/cudnn-7.6-0.tar.bz2" in lock.read_text()
    run(find_uv_bin(), "pip", "install", "-r", lock, "--target", tiny.root / "by-pip", env=tiny.env)
    shutil.rmtree(tiny.venv)
    tiny.install("--lock", lock, standin=True)
    assert tiny.stack() == STACK


def test_a_bundle_holds_them(tiny, mirror):
    add_empty_tools(tiny)
    bundle = tiny.root / "bundle"
    tiny.tfsetup("bundle", bundle, "--recipes", tiny.recipes, "--gpu", "--tf", "2.3", standin=True)
    assert "linux-64/cudnn-7.6-0.tar.bz2" in json.loads((bundle / "bundle.json").read_text())["files"]
    shutil.rmtree(mirror)
    tiny.tfsetup("install", "--from", bundle, "--venv", tiny.venv, "--no-verify", standin=True)
    assert (tiny.stack(), tiny.python(LOAD)) == (STACK, "libcudart.so.10.0 libcudnn.so.7")


def test_a_projects_lock_holds_them(tiny, mirror):
    table = f'[tool.tfsetup]\ntf = "2.3"\nrecipes = [{json.dumps(str(tiny.recipes))}]\nplatforms = ["linux-x86_64"]\n'
    (tiny.project / "pyproject.toml").write_text(table)
    tiny.tfsetup("lock")
    assert "#| cudatoolkit==10.0 --conda=" in (tiny.project / "tfsetup.lock").read_text()
    tiny.venv = tiny.project / ".venv"
    tiny.tfsetup("install", "--no-verify", standin=True)
    assert tiny.stack() == STACK
