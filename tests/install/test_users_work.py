"""The project is its own venv, and somebody works in it during an install, or after one was killed."""

import hashlib
import os
import shutil
import signal
import subprocess

import pytest
from support import forked
from support.running import run
from support.wheels import make_wheel

# Kills tfsetup 0.1.0 at a rename within its change-over, on a file system that cannot exchange two folders.
KILL_RELEASED = """
import os, signal, sys
from tfsetup.cli.main import main

route, has_begun = sys.argv.pop(1), False

def on_event(event, arguments):
    global has_begun
    if event == "ctypes.dlsym" and arguments[1] == "renameat2":
        raise AttributeError
    if event == "os.rename":
        if has_begun:
            os.kill(os.getpid(), signal.SIGKILL)
        has_begun = os.path.basename(arguments[1]) == route

sys.addaudithook(on_event)
main()
"""


def git(tiny, *arguments):
    return run("git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments, cwd=tiny.venv).stdout


def start_project(tiny):
    (tiny.venv / "train.py").write_text("monday\n")
    git(tiny, "init", "-q")
    git(tiny, "add", "-f", "train.py")
    git(tiny, "commit", "-qm", "monday")


def work_on_tuesday(tiny):
    run("sed", "-i", "s/monday/tuesday/", tiny.venv / "train.py")
    git(tiny, "commit", "-qam", "tuesday")
    run("sed", "-i", "s/tuesday/uncommitted/", tiny.venv / "train.py")


def assert_tuesdays_work(tiny):
    assert git(tiny, "log", "--format=%s").split() == ["tuesday", "monday"]
    assert (tiny.venv / "train.py").read_text() == "uncommitted\n"
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert tiny.litter() == []


@pytest.fixture
def project(tiny):
    forked.install(tiny, "--tf", "3.0")
    return tiny


def test_recovery_keeps_the_work_done_after_a_kill(project):
    start_project(project)
    options = {"at": ("journal", 0), "send": signal.SIGKILL, "cwd": project.venv}
    forked.install(project, "--tf", "3.1", expect=-signal.SIGKILL, **options)
    work_on_tuesday(project)
    forked.install(project, "--tf", "3.1")
    assert_tuesdays_work(project)


def test_recovery_keeps_a_packages_file_that_was_changed_after_the_kill(project):
    forked.install(project, "--tf", "3.1", at=("journal", 0), send=signal.SIGKILL, expect=-signal.SIGKILL)
    run("sed", "-i", "$a PATCHED = True", project.site / "numpy/__init__.py")
    assert "numpy/__init__.py" in forked.install(project).stderr
    assert project.python("import numpy; print(numpy.PATCHED)") == "True"


@pytest.mark.slow
@pytest.mark.parametrize("route", ["merge.json", "old"])
def test_a_work_folder_of_the_released_version_is_recovered_as_carefully(tiny, released, route):
    run(*released, *tiny.install_arguments("--tf", "3.0"), env=tiny.env)
    start_project(tiny)
    command = [released[0].with_name("python"), "-c", KILL_RELEASED, route, *tiny.install_arguments("--tf", "3.1")]
    run(*command, env=tiny.env, cwd=tiny.venv if route == "merge.json" else tiny.root, expect=-signal.SIGKILL)
    if route == "old":  # the whole folder is gone, until a recovery brings it back
        assert not tiny.venv.exists()
        forked.install(tiny)
    work_on_tuesday(tiny)
    forked.install(tiny, "--tf", "3.1")
    assert_tuesdays_work(tiny)


@pytest.mark.parametrize("moment", ["between its renames", "in its merge"])
def test_a_venv_that_0_1_0_left_half_changed_loses_nothing_and_is_repaired(tiny, moment):
    forked.install(tiny, "--tf", "3.1")
    upgraded = shutil.copytree(tiny.venv, tiny.root / "upgraded", symlinks=True)
    forked.install(tiny, "--tf", "3.0")
    work = tiny.venv.with_name(f".tfsetup-{hashlib.sha256(tiny.venv.name.encode()).hexdigest()[:8]}")
    (work / "new").mkdir(parents=True)
    stage = upgraded.rename(work / "new" / tiny.venv.name)
    (stage / "train.py").write_text("monday\n")
    (tiny.venv / "train.py").write_text("tuesday\n")
    if moment == "between its renames":
        tiny.venv.rename(work / "old")
    else:
        (work / "merge.json").write_text("[]")
        staged_site = stage / tiny.site.relative_to(tiny.venv)
        for path in (*staged_site.glob("tensorflow*.dist-info"), *staged_site.glob("tensorflow/*.py")):
            path.replace(tiny.site / path.relative_to(staged_site))

    said = forked.install(tiny).stderr

    (aside,) = tiny.venv.parent.glob(f"{tiny.venv.name}-rescued-*")
    assert aside.name in said
    assert (aside / "new" / tiny.venv.name / "train.py").read_text() == "monday\n"
    assert (tiny.venv / "train.py").read_text() == "tuesday\n"
    assert tiny.release() == "tensorflow-cpu 3.0.1"
    assert len(list(tiny.site.glob("tensorflow*.dist-info"))) == 1
    assert tiny.litter() == []


@pytest.mark.parametrize("exchange", [True, False])
def test_files_saved_in_the_last_instant_survive(project, exchange):
    paths = [project.venv / "checkpoint", project.site / "helper.py", project.site / "numpy/notes.txt"]
    code = f"for path in {list(map(str, paths))}: open(path, 'w').write('saved')"
    forked.install(project, "--tf", "3.1", at=("journal", 0), code=code, exchange=exchange)
    assert [path.read_text() for path in paths] == ["saved"] * 3
    assert project.release() == "tensorflow-cpu 3.1.0"


def test_deletions_renames_and_modes_hold(project):
    for path in (project.venv / "old.py", project.venv / "draft.py", project.site / "old.py"):
        path.write_text("")
    (project.venv / "data").mkdir()
    script = f"rm old.py {project.site}/old.py; mv draft.py final.py; mkdir -m 700 keys; chmod 700 data"
    forked.install(project, "--tf", "3.1", at=("staging", 0), code=f"os.system({f'cd {project.venv}; {script}'!r})")
    assert [path.name for folder in (project.venv, project.site) for path in folder.glob("[odf]*.py")] == ["final.py"]
    assert [(project.venv / name).stat().st_mode & 0o777 for name in ("keys", "data")] == [0o700, 0o700]


@pytest.mark.parametrize("place", ["runs", "site-packages"])
def test_a_running_job_keeps_its_working_folder(project, place):
    folder = project.venv / "runs" if place == "runs" else project.site
    folder.mkdir(exist_ok=True)
    with subprocess.Popen(["sh", "-c", "read _; echo saved > model.keras"], cwd=folder, stdin=subprocess.PIPE) as job:
        forked.install(project, "--tf", "3.1")
    assert (job.returncode, (folder / "model.keras").read_text()) == (0, "saved\n")


def test_the_users_folders_are_not_even_listed(project):
    (project.venv / "data").mkdir()
    watch = "import sys; sys.addaudithook(lambda e, a: e in ('os.listdir', 'os.scandir') and print('lists', a[0]))"
    listed = forked.install(project, "--tf", "3.1", at=("start", 0), code=watch).stdout
    assert f"lists {project.site}" in listed
    assert "/data" not in listed


def test_with_lib_on_another_disk_a_failed_install_changes_nothing(project):
    (project.venv / "lib").symlink_to(shutil.move(project.venv / "lib", project.root / "big"))
    project.index.wheels.update([make_wheel("squatter", "2.0", {"tensorflow/part.py": "mine = 2\n"})])
    forked.install(project, "--tf", "3.1", "--with", "squatter", expect=3)
    assert project.release() == "tensorflow-cpu 3.0.1"
    forked.install(project, "--tf", "3.1")
    assert project.release() == "tensorflow-cpu 3.1.0"
    assert run(project.venv / "bin/tf-tool").stdout == "ran\n"
    assert (project.venv / "lib").is_symlink()


def test_a_packages_data_file_does_not_replace_the_users(project):
    files = {"rude/__init__.py": "", "rude-1.0.data/data/README.md": "theirs"}
    project.index.wheels.update([make_wheel("rude", "1.0", files)])
    (project.venv / "README.md").write_text("mine!!")
    assert "README.md" in forked.install(project, "--with", "rude").stderr
    forked.install(project, "--without", "rude")
    assert (project.venv / "README.md").read_text() == "mine!!"


@pytest.mark.parametrize("command", [["uninstall"], ["install", "--tf", "3.1"]])
def test_an_edit_to_a_package_is_copied_before_the_package_goes(project, command):
    run("sed", "-i", "$a # my fix", project.site / "numpy/__init__.py")
    more = project.install_arguments()[1:] if command[0] == "install" else ["--venv", project.venv]
    assert "numpy/__init__.py" in forked.forked(project, *command, *more).stderr
    (copy,) = project.venv.glob("tfsetup/rescued/*/numpy/__init__.py")
    assert copy.read_text().endswith("# my fix\n")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.sampled
def test_a_signal_in_the_change_over_waits_for_its_end(project, ending):
    forked.install(project, "--tf", "3.1", at=("journal", 3), send=ending, exchange=False, expect=130)
    assert project.litter() == []
    assert project.release() == "tensorflow-cpu 3.1.0"


def test_a_python_that_cannot_finish_the_change_over_says_what_to_run(project):
    forked.install(project, "--tf", "3.1", at=("journal", 0), send=signal.SIGKILL, expect=-signal.SIGKILL)
    (lock,) = project.venv.glob(".tfsetup-work/*.lock")
    lock.unlink()
    os.mkdir(lock)  # so that not even root can open it
    assert f"tfsetup install --venv {project.venv}" in run(project.venv / "bin/python", "-c", "pass").stderr
