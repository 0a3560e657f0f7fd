"""The real wheels, from the configured index."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.running import ROOT, python_in, require_python, run, tfsetup
from uv import find_uv_bin

slow = pytest.mark.slow


def assert_installs_for_the_cpu(command, folder, env=None):
    folder.mkdir()
    refused = run(*command, "install", "--gpu", cwd=folder, env=env, expect=3)
    assert "tfsetup install --cpu" in refused.stderr
    assert list(folder.iterdir()) == []
    output = run(*command, "install", cwd=folder, env=env).stdout
    assert "The CPU is used because no NVIDIA GPU was found." in output
    assert "checks passed on CPU:0.\n\nActivate it:" in output
    assert "tensorflow" in run(folder / ".venv/bin/pip", "list").stdout
    run(folder / ".venv/bin/pip", "check")
    assert "Already installed" in run(*command, "install", cwd=folder, env=env).stdout


def test_without_a_gpu_it_says_why_installs_and_verifies(tmp_path):
    assert_installs_for_the_cpu([sys.executable, "-m", "tfsetup"], tmp_path / "work")


@slow
def test_the_first_import_compiles_next_to_nothing(cpu_venv):
    code = (
        "import os, sys, tensorflow as tf; tf.keras.Sequential\n"
        "files = [vars(m)['__cached__'] for m in list(sys.modules.values()) if vars(m).get('__cached__')]\n"
        "print(len(files), sum(not os.path.exists(file) for file in files if file.startswith(sys.prefix)))"
    )
    loaded, cold = map(int, python_in(cpu_venv, code, env={"PYTHONDONTWRITEBYTECODE": "1"}).stdout.split())
    assert cold < loaded / 50


@pytest.fixture
def clone(tmp_path):
    """A git repository of the working tree as it is now."""
    folder = tmp_path / "clone"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines()
    for name in filter(lambda name: (ROOT / name).exists(), listed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "t"]):
        run("git", *words, cwd=folder)
    return folder


def test_the_wheel_holds_every_recipe_and_template_and_no_test_code(clone, tmp_path):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path / "dist", cwd=clone)
    shutil.unpack_archive(next((tmp_path / "dist").glob("*.whl")), tmp_path / "wheel", "zip")

    def files(folder, prefix=""):
        return {prefix + str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}

    assert files(tmp_path / "wheel/tfsetup") == files(clone / "src/tfsetup") | files(clone / "recipes", "recipes/data/")
    assert len(list((tmp_path / "wheel").iterdir())) == 2


@slow
@pytest.mark.parametrize("source", [pytest.param("wheel", marks=pytest.mark.long), "git"])
def test_installed_outside_the_checkout(clone, tmp_path, source):
    if source == "wheel":
        run(find_uv_bin(), "build", "--out-dir", tmp_path / "dist", cwd=clone)
    location = next((tmp_path / "dist").glob("*.whl")) if source == "wheel" else f"git+{clone.as_uri()}"
    places = {"UV_TOOL_DIR": tmp_path / "tools", "UV_TOOL_BIN_DIR": tmp_path / "bin"}
    run(find_uv_bin(), "tool", "install", "--python", sys.executable, location, env=places)
    shutil.rmtree(clone)
    assert_installs_for_the_cpu([tmp_path / "bin/tfsetup"], tmp_path / "work")


@slow
def test_the_readme_command_on_python_3_9_with_neither_pip_nor_uv(clone, tmp_path):
    run(require_python("3.9"), "-m", "venv", "--without-pip", tmp_path / "bare")
    env = {
        "PATH": os.pathsep.join([str(Path(os.path.realpath(sys.executable)).parent), "/usr/bin", "/bin"]),
        "UV": None,
    }
    assert_installs_for_the_cpu([tmp_path / "bare/bin/python", clone / "bootstrap.py"], tmp_path / "work", env)


@slow
def test_the_readme_command_for_uv_does_not_take_the_venv_that_uv_ran_it_in(clone, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "other")
    env = {"PATH": f"{tmp_path}/other/bin{os.pathsep}{os.environ['PATH']}", "VIRTUAL_ENV_PROMPT": None}
    command = [find_uv_bin(), "run", "--no-project", "bootstrap.py", "install", "--dry-run", "--json"]
    assert run(*command, cwd=clone, env=env).json["venv"] == str(clone / ".venv")


@slow
@pytest.mark.parametrize("minor", ["3.10", "3.15"])
def test_tfsetup_itself_runs_on_the_oldest_and_newest_python_from_wheels_alone(clone, tmp_path, minor):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path / "dist", cwd=clone)
    run(find_uv_bin(), "venv", "--python", require_python(minor), tmp_path / "tool")
    wheel = next((tmp_path / "dist").glob("*.whl"))
    run(find_uv_bin(), "pip", "install", "--only-binary", ":all:", "--python", tmp_path / "tool/bin/python", wheel)
    command = tmp_path / "tool/bin/tfsetup"
    assert_installs_for_the_cpu([command], tmp_path / "work")
    explained = run(command, "doctor", "--log", "-", "--json", stdin="Cannot dlopen some GPU libraries", expect=5)
    assert explained.json["findings"][0]["code"] == "cuda-libs-not-loadable"


@slow
@pytest.mark.long
def test_with_only_a_python_that_is_too_new_and_then_an_old_one_too(tmp_path):
    folders = [str(require_python(minor).parent) for minor in ("3.15", "3.9")]
    cut_off = {"UV_PYTHON_INSTALL_MIRROR": (tmp_path / "none").as_uri(), "UV_PYTHON_INSTALL_DIR": tmp_path / "managed"}
    error = tfsetup(
        "install", "--json", cwd=tmp_path, env=cut_off | {"UV_PYTHON_SEARCH_PATH": folders[0]}, expect=3
    ).json
    assert "Python 3.10 to 3.14" in error["error"]["fix"]
    assert not (tmp_path / ".venv").exists()
    both = cut_off | {"UV_PYTHON_SEARCH_PATH": os.pathsep.join(folders)}
    result = tfsetup("install", "--json", cwd=tmp_path, env=both).json
    assert (result["plan"]["tensorflow"], result["plan"]["python"], result["verify"]["ok"]) == ("2.20.0", "3.9", True)
    assert any("cannot be downloaded" in reason for reason in result["plan"]["reasons"])


@slow
def test_numpy_1_gets_a_release_and_a_keras_that_work_with_it(tmp_path):
    result = tfsetup("install", "--cpu", "numpy<2", "--venv", tmp_path / "venv", "--json").json
    assert (result["state"], result["attempts"]) == ("verified", [])
    assert result["plan"]["packages"]["numpy"].startswith("1.26")
