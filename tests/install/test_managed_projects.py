"""Projects of uv and Poetry: their own tool installs the packages, and tfsetup adds what fits the machine."""

import json
import shutil
import sys

import pytest
from support.managed import BLACKWELL, NEW_PINS
from support.running import require_python, run
from support.tiny import CUDA_PINS, PYTHON, contents
from support.tiny_keras import WHICH_KERAS
from support.wheels import make_wheel, write_project

WITH_CUDA = "import os, tensorflow; print(os.environ.get('CUDA_HOME'))"
UV_BACKEND = {"requires": ["uv_build"], "build-backend": "uv_build"}


def test_a_clone_is_synced_from_its_lock_and_a_later_sync_leaves_it_working(managed, tiny):
    managed.write("tensorflow", "numpy<2.5", "friend")
    tiny.index.wheels.update([make_wheel("friend", "2.0")])
    files = managed.file.read_bytes(), managed.lock.read_bytes()
    preview = managed.install("--dry-run", standin=True)
    assert "add friend 1.0" in preview["changes"] and not tiny.venv.exists()

    (tiny.project / "notebooks").mkdir()
    result = managed.install(standin=True, cwd=tiny.project / "notebooks")
    assert {"add friend 1.0", "add tensorflow 3.1.0"} <= set(result["changes"])
    assert (managed.file.read_bytes(), managed.lock.read_bytes()) == files
    managed.by_tool("sync")
    assert (tiny.stack(), tiny.python(WITH_CUDA)) == (NEW_PINS, str(tiny.venv / "cuda"))
    assert managed.run("status", standin=True)["drift"] == []
    assert managed.install(standin=True)["changed"] is False


def test_the_table_that_init_writes_does_not_stop_the_sync(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3")
    assert uv_project.run("init")["table"] == {"hooks-only": True}
    assert uv_project.refusal("--hooks-only", expect=2)[:2] == ["tfsetup", "install"] and not tiny.venv.exists()
    uv_project.install("--cpu")
    assert tiny.release() == "tensorflow 3.1.0"


def test_hooks_only_does_not_sync_and_a_plain_install_removes_nothing(uv_project, tiny):
    uv_project.write("tensorflow", "numpy==2.0").by_tool("sync")
    tiny.by_hand("install", "numpy==1.5", "friend")
    uv_project.install("--hooks-only")
    assert tiny.packages()["numpy"] == "1.5"
    assert uv_project.run("status")["drift"] == ["The venv lacks what uv.lock has of numpy."]
    assert "numpy 1.5 -> 2.0" in uv_project.install()["changes"]
    assert "friend" in tiny.packages()


@pytest.mark.parametrize("place", ["elsewhere", ".venv"])
@pytest.mark.sampled
def test_the_projects_venv_is_the_tools_however_it_is_named(uv_project, tiny, place):
    tiny.env["UV_PROJECT_ENVIRONMENT"] = place
    uv_project.write("tensorflow", "numpy<3")
    assert uv_project.install()["venv"] == str(tiny.project / place)
    assert uv_project.refusal("friend", "--venv", place) == ["uv", "add", "friend"]
    from_outside = uv_project.refusal("friend", "--project", tiny.project, cwd=tiny.root)
    assert from_outside == ["uv", "add", "--project", str(tiny.project), "friend"]
    uv_project.install("friend", "--venv", "another")
    assert "friend" in tiny.packages()


OPTIONS = {
    "--tf 3.0": ["tensorflow==3.0.*"],
    "--tf 3.0.0": ["tensorflow==3.0.0"],
    "--tf <3.1 friend": ["tensorflow==3.0.*", "friend"],
    "friend": ["friend"],
    "numpy<2": ["numpy<2"],
    "--kernel": ["ipykernel"],
    "--tensorboard": ["tensorboard"],
    "--legacy-keras": ["tf-keras==3.1.*"],
    "--keras 2": ["tf-keras==3.1.*"],
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.sampled
def test_an_option_changes_nothing_until_the_printed_line_has_run(uv_project, tiny, options):
    uv_project.write("tensorflow", "numpy<3")
    before = contents(tiny.project)
    command = uv_project.refusal(*options.split())
    assert (command, contents(tiny.project)) == (["uv", "add", *OPTIONS[options]], before)
    uv_project.by_tool(*command[1:])
    uv_project.install(*options.split())
    assert uv_project.run("plan", "--recipes", tiny.recipes)["requirements"] == []
    if options == "--keras 2":
        assert tiny.python(WHICH_KERAS) == "2.0"


def test_an_option_is_not_remembered_against_the_project(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3", "friend").install("friend", "--tf", "3.1")
    assert uv_project.refusal("--without", "friend") == ["uv", "remove", "friend"]
    uv_project.write("tensorflow<3.1", "numpy<3").install()
    assert tiny.release() == "tensorflow 3.0.1"


def test_upgrade_names_the_next_patch_and_release_and_takes_tied_packages_along(uv_project, tiny):
    uv_project.write("tensorflow[and-cuda]==3.0.0; os_name == 'posix'", "numpy<3", "tensorflow-text<3.1")
    line = 'tensorflow[and-cuda]==3.1.*; os_name == "posix"'
    assert uv_project.refusal("--upgrade") == ["uv", "add", line, "tensorflow-text==3.1.*"]
    uv_project.by_tool("add", line, "tensorflow-text==3.1.*")
    uv_project.install("--upgrade")
    tiny.index.wheels.update([make_wheel("tensorflow", "3.1.1")])
    assert uv_project.refusal("--upgrade")[2].startswith("tensorflow[and-cuda]~=3.1.1")


def test_a_known_fault_is_refused_and_no_release_gets_anothers_stack(managed, tiny):
    managed.write("tensorflow", "numpy<3")
    for options in ([], ["--gpu"], ["--gpu", "--tf", "3.0"]):
        assert managed.refusal(*options, **BLACKWELL) == [managed.tool, "add", "tensorflow==3.0.*"]
    managed.by_tool("add", "tensorflow==3.0.*")
    managed.install(**BLACKWELL)
    assert (tiny.release(), tiny.stack()) == ("tensorflow 3.0.1", CUDA_PINS)


def test_a_stack_is_not_loaded_for_the_release_that_the_tool_has_moved_to(uv_project, tiny):
    uv_project.write("tensorflow==3.0.*", "numpy<3").install(standin=True)
    uv_project.by_tool("add", "tensorflow==3.1.*")
    moved = run(tiny.venv / "bin/python", "-c", WITH_CUDA)
    assert moved.stdout == "None\n" and "stack is for TensorFlow 3.0, so it is not used" in moved.stderr
    uv_project.install(standin=True)
    assert (tiny.stack(), tiny.python(WITH_CUDA)) == (NEW_PINS, str(tiny.venv / "cuda"))

    assert uv_project.run("status", standin=True)["previous"] == "3.0.1"
    error = uv_project.run("rollback", "--no-verify", standin=True, expect=3)["error"]
    assert error["commands"][0]["arguments"] == ["add", "tensorflow==3.0.1"]
    uv_project.by_tool("add", "tensorflow==3.0.1")
    uv_project.run("rollback", "--no-verify", standin=True)
    assert (tiny.release(), tiny.stack()) == ("tensorflow 3.0.1", CUDA_PINS)


def test_a_project_of_uv_without_a_lock_is_treated_the_same(uv_project, tiny):
    unlocked = {"locked": False, "build_system": UV_BACKEND, "tool": {"uv": {"package": False}}}
    uv_project.write("tensorflow", "numpy<3", **unlocked)
    notes = "\n".join(uv_project.run("init", "--tf", "3.0", "--recipes", tiny.recipes)["notes"])
    assert "`tf` does not bind uv" in notes and "uv add 'tensorflow==3.0.*'" in notes
    assert uv_project.refusal() == ["uv", "add", "tensorflow==3.0.*"] and not uv_project.lock.exists()
    uv_project.by_tool("add", "--frozen", "tensorflow==3.0.*")
    uv_project.install()
    uv_project.by_tool("run", "python", "-c", "import tensorflow")
    uv_project.by_tool("sync")
    assert (tiny.release(), uv_project.run("status")["drift"]) == ("tensorflow 3.0.1", [])


def test_init_says_that_a_key_does_not_bind_a_tool_that_has_only_settings(uv_project):
    uv_project.write("tensorflow", locked=False, tool={"uv": {"package": False}})
    result = uv_project.run("init", "--tf", "2.21")
    assert "hooks-only" not in result["table"] and "`uv sync` would undo" in result["notes"][-1]


def test_a_venv_that_tfsetup_made_goes_over_to_uv_without_losing_files(uv_project, tiny):
    tiny.install("--no-project")
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    uv_project.write("tensorflow", "numpy<3")
    assert uv_project.run("status")["fix"] == "tfsetup install"
    assert "remove tensorflow-cpu 3.1.0" in uv_project.install()["changes"]
    assert uv_project.run("uninstall", "--yes")["removes_venv"] is False
    assert tiny.release() == "tensorflow 3.1.0"
    uv_project.by_tool("sync")
    assert tiny.release() == "tensorflow 3.1.0"


@pytest.mark.parametrize("sign", ["venv", "table"])
@pytest.mark.sampled
def test_a_project_that_has_given_its_packages_to_tfsetup_stays_so(uv_project, tiny, sign):
    if sign == "venv":
        uv_project.install()
    uv_project.write("tensorflow", "numpy<3", locked=sign == "table", build_system=UV_BACKEND)
    if sign == "table":
        uv_project.set_table(hooks_only=False)
    uv_project.install("friend")
    assert (tiny.manifest["hooks_only"], "friend" in tiny.packages()) == (False, True)


def test_hooks_are_added_without_staging_the_packages(uv_project, tiny):
    """Linking TensorFlow's files into a stage, and compiling them, took most of the time."""
    uv_project.write("tensorflow[and-cuda]", "numpy<3").by_tool("sync")
    before = {path: path.stat().st_ctime_ns for path in (tiny.site / "tensorflow").rglob("*")}
    uv_project.install("--hooks-only", standin=True)
    assert {path: path.stat().st_ctime_ns for path in (tiny.site / "tensorflow").rglob("*")} == before
    assert (tiny.stack(), (tiny.venv / "cuda/lib64/libcudnn.so.9").exists()) == ({}, True)


def test_damage_is_mended_by_the_tool_and_an_edit_is_kept(managed, tiny):
    managed.write("tensorflow", "numpy<3").install()
    (tiny.site / "tensorflow/__init__.py").unlink()
    (tiny.site / "tensorflow/part.py").unlink()
    (tiny.site / "tensorflow/part.py").write_text("# mine\n")
    # The tiny TensorFlow has too few names to pass the whole examination.
    assert managed.run("doctor", "--fix", "--yes", "--no-verify", expect=5)["changes"] == ["reinstall tensorflow"]
    assert tiny.release() == "tensorflow 3.1.0"
    assert [path.read_text() for path in tiny.venv.glob("tfsetup/rescued/*/tensorflow/*")] == ["# mine\n"]


def test_a_missing_tensorboard_is_named_by_install_and_doctor(uv_project, tiny):
    recipe = tiny.recipes / "3.1.0.toml"
    recipe.write_text(
        f'{recipe.read_text()}\n[[pins]]\nfeature = "tensorboard"\npackages = {{ tensorboard = "1.0" }}\n'
    )
    uv_project.write("tensorflow", "numpy<3")
    for _ in range(2):
        assert any("uv add tensorboard" in reason for reason in uv_project.install()["plan"]["reasons"])
    findings = uv_project.run("doctor", "--no-verify", expect=5)["findings"]
    [found] = (each for each in findings if each["code"] == "tensorboard-missing")
    assert found["commands"][0]["arguments"] == ["add", "tensorboard"]
    uv_project.by_tool("add", "tensorboard")
    assert "tensorboard" not in str(uv_project.install()["plan"]["reasons"])


def test_a_failed_check_names_the_line_that_adds_its_package(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3").install()
    result = tiny.tfsetup("install", "--no-verify", "--check", "python -c 'import pandas'", expect=5)
    assert "uv add pandas" in result.stderr and "pandas" not in tiny.packages()


def test_a_stale_lock_is_not_changed(managed):
    lock = managed.write("tensorflow", "numpy<3").lock.read_bytes()
    managed.write("tensorflow", "numpy<3", "friend", locked=False)
    assert (managed.refusal(expect=2), managed.lock.read_bytes()) == ([managed.tool, "lock"], lock)
    if managed.tool == "uv":
        assert managed.install(env={"UV_FROZEN": "1"})["changed"] and managed.lock.read_bytes() == lock


@pytest.mark.parametrize("content", ["", "<<<<<<< HEAD\n", "version = 99\n"])
@pytest.mark.sampled
def test_a_lock_that_cannot_be_read_is_to_be_restored(uv_project, content):
    uv_project.write("tensorflow", locked=False).lock.write_text(content)
    error = uv_project.install(expect=2)["error"]
    assert (error["code"], error["commands"], uv_project.lock.read_text()) == ("malformed-file", [], content)


def test_the_stack_of_another_release_that_was_stored_is_replaced(uv_project, tiny):
    """0.2.0 stored that after a --tf which the project did not have."""
    uv_project.write("tensorflow==3.0.*", "numpy<3").install(standin=True)
    uv_project.write("tensorflow==3.1.*", "numpy<3").by_tool("sync")
    manifest = tiny.manifest
    manifest["plan"]["tensorflow"], manifest["request"]["tensorflow"] = "3.1.0", "==3.0.*"
    (tiny.venv / "tfsetup/manifest.json").write_text(json.dumps(manifest))
    uv_project.install(standin=True)
    assert tiny.stack() == NEW_PINS


def test_tensorflow_in_an_extra(managed, tiny):
    managed.write("numpy<3", extras={"small": ["tensorflow-cpu"], "full": ["tensorflow"], "more": ["friend"]})
    assert managed.refusal(expect=2)[-2:] == ["--extra", "small"]
    managed.write("numpy<3", extras={"small": ["tensorflow-cpu"], "more": ["friend"]})
    assert managed.install("--extra", "more", standin=True)["plan"]["backend"] == "cpu"
    assert (tiny.release(), tiny.packages()["friend"]) == ("tensorflow-cpu 3.1.0", "1.0")
    assert managed.install(standin=True)["changed"] is False


def test_a_python_is_chosen_that_the_locked_tensorflow_has_a_wheel_for(managed, tiny):
    other = require_python("3.10" if PYTHON != "3.10" else "3.11")
    minor = run(other, "-c", "import sys; print(sys.version_info[1])").stdout.strip()
    tiny.env["UV_PYTHON_SEARCH_PATH"] = f"{tiny.env['UV_PYTHON_SEARCH_PATH']}:{other.parent}"
    tag = f"cp3{minor}-cp3{minor}-manylinux2014_x86_64"
    tiny.index.wheels.update([make_wheel("tensorflow", "3.1.1", tag=tag)])
    managed.write("tensorflow==3.1.1", python=">=3.10")
    assert managed.install()["plan"]["python"] == f"3.{minor}"
    assert tiny.python("import tensorflow; print(tensorflow.__version__)") == "3.1.1"


def test_a_python_is_chosen_for_which_the_lock_keeps_within_the_limits(uv_project, tiny):
    other = "3.10" if PYTHON != "3.10" else "3.11"
    tiny.env["UV_PYTHON_SEARCH_PATH"] = f"{tiny.env['UV_PYTHON_SEARCH_PATH']}:{require_python(other).parent}"
    lines = [f"numpy==3.0; python_version == '{PYTHON}'", f"numpy==2.0; python_version != '{PYTHON}'"]
    assert uv_project.write("tensorflow", *lines, python=">=3.10").install()["plan"]["python"] == other


def test_a_venv_that_uv_would_replace_is_left_to_the_user(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3", python=">=3.9").install()
    (tiny.venv / "notes.txt").write_text("mine")
    (tiny.project / ".python-version").write_text("# for the cluster\r\n3.9\r\n")
    assert uv_project.refusal()[:3] == ["uv", "sync", "--python"]
    assert (tiny.venv / "notes.txt").exists()


def test_a_member_of_a_workspace_uses_the_workspaces_lock_and_venv(uv_project, tiny):
    member = write_project(tiny.project / "trainer", "trainer", "1.0", ["tensorflow", "numpy<3"])
    uv_project.write(tool={"uv": {"workspace": {"members": ["*"], "exclude": [".venv"]}}})
    assert uv_project.install("-e", ".", cwd=member)["venv"] == str(tiny.project / ".venv")
    assert tiny.python("import trainer, tensorflow; print(trainer.__file__)") == str(member / "trainer.py")
    shutil.rmtree(tiny.venv)
    assert "add tensorflow 3.1.0" in uv_project.install()["changes"]  # the workspace's own project has none


@pytest.mark.thorough
def test_poetry_that_makes_no_venvs_does_not_install_into_the_system(poetry_project, tiny):
    poetry_project.write("tensorflow", "numpy<3", tool={"poetry": {"package-mode": True}})
    tiny.env["POETRY_VIRTUALENVS_CREATE"] = "false"
    assert poetry_project.install()["venv"] == str(tiny.project / ".venv")
    assert tiny.release() == "tensorflow 3.1.0"


def test_without_poetry_the_error_says_how_to_get_it(uv_project, tiny):
    uv_project.write("tensorflow", locked=False)
    (tiny.project / "poetry.lock").touch()
    assert uv_project.refusal(env={"HOME": tiny.home}) == ["uv", "tool", "install", "poetry"]


def test_without_uv_on_the_path_tfsetups_own_is_run_and_named(uv_project, tiny):
    uv_project.write("tensorflow", "numpy<3")
    tiny.env["PATH"] = f"{sys.base_prefix}/bin"
    if shutil.which("uv", path=tiny.env["PATH"]):
        pytest.skip("this Python has its own uv")
    run(*uv_project.refusal("friend"), env=tiny.env, cwd=tiny.project)
    uv_project.install("friend")
