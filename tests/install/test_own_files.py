"""A venv's files are its own, an edit is never lost, and damage is never called well."""

import io
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.forked import forked, install
from support.running import TFSETUP, environment, run
from support.tiny import PYTHON
from support.wheels import make_wheel, write_project

CUDNN = "tfsetup/stack/nvidia/cudnn"
GPU = ("--gpu", "--assume-gpu", "8.6")


def append(path, text="# mine\n"):
    with path.open("a") as file:
        file.write(text)


def drift(tiny):
    return forked(tiny, "status", "--venv", tiny.venv, "--json").json["drift"]


def rescued(tiny):
    return {path.name: path.read_text() for path in (tiny.venv / "tfsetup/rescued").rglob("*") if path.is_file()}


def editable_files(tiny):
    return [tiny.site / "numpy/__init__.py", tiny.site / "big/table.csv", tiny.venv / CUDNN / "include/cudnn.h"]


@pytest.fixture
def big(tiny):
    tiny.index.wheels.update([make_wheel("big", "1.0", {"big/table.csv": "1,2\n" * 2**19, "big/lib.so": bytes(2**21)})])
    return (*GPU, "big")


def test_an_edit_reaches_no_other_venv_and_no_later_install(tiny, big):
    first, second, third = (tiny.root / name for name in ("first", "second", "third"))
    for tiny.venv in (second, first):
        install(tiny, *big)
    for file in editable_files(tiny):
        append(file)
    assert (drift(tiny), install(tiny).json["changed"]) == ([], False)
    for tiny.venv in (second, third):
        assert "edited" not in install(tiny, *big).stderr
        assert not [file for file in editable_files(tiny) if "mine" in file.read_text()]
    assert (tiny.site / "big/lib.so").stat().st_nlink > 1


def test_an_edit_that_reached_the_cache_through_another_tools_venv_is_not_installed(tiny, big):
    tiny.make_plain_venv()
    tiny.by_hand("install", "--link-mode=hardlink", "numpy==2.0", "big", "nvidia-cudnn-cu12==9.1")
    for path in ("numpy/__init__.py", "nvidia/cudnn/include/cudnn.h"):
        append(tiny.site / path)
    with (tiny.site / "big/lib.so").open("r+b") as library:  # as execstack does it: the size stays
        library.write(b"mine")
    tiny.venv = tiny.root / "new"
    said = install(tiny, *big).stderr
    assert not [file for file in (*editable_files(tiny), tiny.site / "big/lib.so") if b"mine" in file.read_bytes()]
    for command in re.findall(r"Run:  (.*)", said):
        run("sh", "-c", command)
    assert "edited" not in install(tiny, *big, "--venv", tiny.root / "last").stderr


def test_a_venv_of_the_last_release_gets_its_own_files_and_keeps_its_edits(tiny, big, last_released):
    run(*last_released, *tiny.install_arguments(*big), env=tiny.env)
    append(tiny.site / "numpy/__init__.py")
    assert drift(tiny) == []
    install(tiny)
    assert [file.stat().st_nlink for file in editable_files(tiny)] == [1, 1, 1]
    assert ("mine" in (tiny.site / "numpy/__init__.py").read_text(), rescued(tiny)) == (True, {})
    assert not install(tiny).json["changed"]


def test_a_wheel_with_a_wrong_record_and_two_that_share_a_file_settle(tiny):
    name, content = make_wheel("sloppy", "1.0", {"sloppy.py": "x = 1\n"})
    with zipfile.ZipFile(io.BytesIO(content)) as right, zipfile.ZipFile(buffer := io.BytesIO(), "w") as wrong:
        for path in right.namelist():
            wrong.writestr(path, "\n" if path == "sloppy.py" else right.read(path))
    tiny.index.wheels[name] = buffer.getvalue()
    for name in ("cv", "cv-headless"):
        tiny.index.wheels.update([make_wheel(name, "1.0", {"cv2/build.py": f"NAME = {name!r}"})])
    assert "edited" not in install(tiny, "sloppy", "cv", "cv-headless").stderr
    assert (drift(tiny), install(tiny).json["changed"]) == ([], False)


def lose_a_file(tiny):
    (tiny.site / "tensorflow/never_imported.py").unlink()


def move(tiny):
    tiny.venv = tiny.venv.rename(tiny.root / "moved")
    install(tiny)


def copy_without_times(tiny):
    tiny.venv = shutil.copytree(tiny.venv, tiny.root / "copy", symlinks=True, copy_function=shutil.copy)


@pytest.mark.parametrize(
    ("file", "meanwhile", "options"),
    [
        ("tensorflow/part.py", lose_a_file, []),
        ("tensorflow/part.py", move, ["--tf", "3.1"]),
        ("tensorflow/part.py", copy_without_times, ["--tf", "3.1"]),
        ("../../../bin/tf-tool", None, ["--tf", "3.1"]),
        (f"../../../{CUDNN}/include/cudnn.h", None, ["--cpu"]),
    ],
    ids=["repair", "moved", "copied", "script", "stack"],
)
@pytest.mark.sampled
def test_every_edited_file_that_a_change_replaces_is_rescued(tiny, file, meanwhile, options):
    install(tiny, *GPU, "--tf", "3.0")
    append(tiny.site / file)
    if meanwhile:
        meanwhile(tiny)
    assert "you had edited" in install(tiny, *options).stderr
    [(name, text)] = rescued(tiny).items()
    assert (name, text.endswith("# mine\n")) == (os.path.basename(file), True)


def test_an_edit_with_the_old_size_and_time_and_a_file_that_a_new_package_brings_are_rescued(tiny):
    install(tiny, "--tf", "3.0")
    before = (file := tiny.site / "tensorflow/never_imported.py").stat()
    file.write_text("print('own')\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    (tiny.site / "helper.py").write_text("mine")
    tiny.index.wheels.update([make_wheel("helper", "1.0", {"helper.py": "theirs"})])
    install(tiny, "--tf", "3.1", "helper")
    assert rescued(tiny) == {"never_imported.py": "print('own')\n", "helper.py": "mine"}


def test_another_python_of_the_same_release_keeps_the_packages_as_they_are(tiny):
    install(tiny)
    append(tiny.site / "numpy/__init__.py")
    (tiny.venv / "bin/python").unlink()
    (tiny.venv / "bin/python").symlink_to(tiny.root / "gone")
    install(tiny)
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert "mine" in (tiny.site / "numpy/__init__.py").read_text()


@pytest.mark.parametrize("size", [None, 0, 5], ids=["missing", "empty", "cut short"])
@pytest.mark.parametrize("file", ["lib/*/site-packages/tensorflow/never_imported.py", f"{CUDNN}/include/cudnn.h"])
@pytest.mark.sampled
def test_status_and_install_notice_any_missing_or_truncated_file(tiny, file, size):
    install(tiny, *GPU)
    whole = (path := next(tiny.venv.glob(file))).read_bytes()
    path.unlink() if size is None else os.truncate(path, size)
    assert [line.endswith("lacks files.") for line in drift(tiny)] == [True]
    assert install(tiny).json["changed"]
    assert (path.read_bytes(), drift(tiny)) == (whole, [])


def test_damage_is_not_called_well_where_another_tool_owns_the_packages(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow", "numpy==2.0")
    install(tiny, "--hooks-only")
    lose_a_file(tiny)
    assert "--reinstall-package tensorflow" in install(tiny, expect=3).json["error"]["fix"]


def own_numpy(tiny, form):
    if form == "folder":
        return [write_project(tiny.root / "source", "numpy", "2.0", code="MINE = 1")]
    name, content = make_wheel("numpy", "2.0", {"numpy/__init__.py": "MINE = 1"})
    (tiny.root / name).write_bytes(content)
    return ["--no-index", "--find-links", tiny.root, "numpy"]


@pytest.mark.parametrize("form", ["folder", "index"])
def test_uninstall_leaves_the_users_own_build_of_the_same_version(tiny, form):
    install(tiny)
    tiny.by_hand("install", "--reinstall", *own_numpy(tiny, form))
    assert drift(tiny) == ["numpy 2.0 was replaced by another build."]
    assert not forked(tiny, "uninstall", "--venv", tiny.venv, "--json").json["removes_venv"]
    assert tiny.python("import numpy; print(numpy.MINE)") == "1"


def test_uninstall_leaves_a_version_that_the_user_chose(tiny):
    install(tiny)
    tiny.by_hand("install", "numpy==1.5")
    forked(tiny, "uninstall", "--venv", tiny.venv)
    assert tiny.packages() == {"numpy": "1.5", "pip": "1.0"}


@pytest.mark.parametrize(("answer", "status"), [("n", 2), ("y", 0)])
def test_uninstall_asks_in_a_terminal_before_it_deletes_the_users_named_packages(tiny, answer, status):
    install(tiny, "friend")
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    command = [*TFSETUP, "uninstall", "--venv", tiny.venv]
    done = subprocess.run(command, stdin=theirs, stderr=theirs, env=environment(tiny.env), timeout=120)
    assert b"with your friend" in os.read(ours, 10_000)
    assert (done.returncode, tiny.venv.exists()) == (status, answer == "n")


def test_conda_writes_an_older_version_over_a_wheel(tiny):
    for folder in ("conda-meta", "bin", f"lib/python{PYTHON}/site-packages"):
        (tiny.venv / folder).mkdir(parents=True)
    (tiny.venv / "bin/python").symlink_to(os.path.realpath(sys.executable))

    def record(name, version, files):
        (tiny.venv / f"conda-meta/{name}-{version}-0.json").write_text(json.dumps({"name": name, "files": files}))

    record("python", f"{PYTHON}.0", ["bin/python"])
    install(tiny)
    with zipfile.ZipFile(io.BytesIO(make_wheel("numpy", "1.0")[1])) as wheel:
        wheel.extractall(tiny.site)
        record("numpy", "1.0", [f"{tiny.site.relative_to(tiny.venv)}/{path}" for path in wheel.namelist()])
    assert drift(tiny) == ["numpy is 1.0, and was 2.0."]
    assert install(tiny).json["plan"]["packages"]["numpy"] == "1.0"
    assert ([path.name for path in tiny.site.glob("numpy-*")], drift(tiny)) == (["numpy-1.0.dist-info"], [])
    forked(tiny, "uninstall", "--venv", tiny.venv)
    assert "1.0" in (tiny.site / "numpy/__init__.py").read_text()
