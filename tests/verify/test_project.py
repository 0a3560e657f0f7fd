"""A project's imports, names and check command, tried in a real venv."""

import os
import signal
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import pytest
from support.overlays import add_package, bare_venv

from tfsetup.model.errors import BadInput
from tfsetup.model.progress import Progress
from tfsetup.model.proof import CheckRun
from tfsetup.verify import project
from tfsetup.verify.project import find_misses, parse_check, run_check

LIBRARY = {
    "lib/__init__.py": "class Layer: pass",
    "lib/lazy.py": "def read(): pass",
    "lib/needy.py": "import absent",
    "lib/__main__.py": "raise RuntimeError('ran')",
}


@pytest.fixture
def venv(tmp_path):
    return bare_venv(tmp_path / "the stage", sys.executable)


def misses(venv, files, modules, names=()):
    add_package(venv.site_packages, "things", files)
    return {miss.name: miss.error for miss in find_misses(venv, modules, names, Progress())}


def check(venv, command):
    return run_check(venv, command, venv.root.parent, Progress())


def has_ended(pid_file):
    status = Path("/proc", pid_file.read_text().strip(), "stat")
    for _ in range(100):
        try:
            if ") Z " in status.read_text():
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


def test_each_miss_is_reported_once_by_its_shortest_prefix(venv):
    present = ["lib.Layer.anything", "lib.lazy.read", "lib.__main__.x"]
    absent = ["lib.gone.a", "lib.gone.b", "lib.lazy.write", "lib.needy.x", "cv2.imread"]
    assert misses(venv, LIBRARY, ["lib", "lib.__main__", "cv2", "cv2.data"], present + absent) == {
        "cv2": "ModuleNotFoundError: No module named 'cv2'",
        "lib.gone": "AttributeError: module 'lib' has no attribute 'gone'",
        "lib.lazy.write": "AttributeError: module 'lib.lazy' has no attribute 'write'",
        "lib.needy": "ModuleNotFoundError: No module named 'absent'",
    }


def test_a_name_is_looked_up_where_the_attribute_leads(venv):
    files = {
        "twin/__init__.py": "import twin.lite\nfrom twin import api as lite",
        "twin/api.py": "Interpreter = 1",
        "twin/lite/__init__.py": "",
        "twin/lite/inner.py": "",
    }
    assert list(misses(venv, files, ["twin.lite.inner"], ["twin.lite.Interpreter", "twin.lite.X"])) == ["twin.lite.X"]


def test_one_process_takes_thousands_of_names_and_sees_no_gpu_or_project(venv, tmp_path, monkeypatch):
    (tmp_path / "own.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    log = tmp_path / "log"
    code = f"""import os, sys
open({str(log)!r}, 'a').write(os.environ['CUDA_VISIBLE_DEVICES'] + sys.stdin.read())
def __getattr__(name): return 1"""
    names = [f"big.{'long' * 20}{number}" for number in range(2000)]
    assert list(misses(venv, {"big.py": code}, ["big", "own"], names)) == ["own"]
    assert log.read_text() == "-1"


def test_a_module_that_misbehaves_does_not_stop_the_others(venv, monkeypatch):
    monkeypatch.setattr(project, "SECONDS_TO_IMPORT", 1.5)
    files = {
        "crashes.py": "import os; os.abort()",
        "exits.py": "import sys; sys.exit('usage')",
        "leaves.py": "import os; os._exit(0)",
        "noisy.py": "import os, sys; os.write(1, b'@tfsetup 3\\n\\xff'); sys.stdout.close(); sys.stderr = None",
        "hangs.py": "while True: print('x')",
    }
    assert misses(venv, files, [*(name[:-3] for name in files), "last"]) == {
        "crashes": "the process was ended by SIGABRT",
        "exits": "SystemExit: usage",
        "leaves": "the process exited with status 0",
        "hangs": "did not finish within 1.5 seconds",
        "last": "ModuleNotFoundError: No module named 'last'",
    }


def test_a_python_that_does_not_start(venv):
    venv.python.unlink()
    assert [miss.name for miss in find_misses(venv, ["lib"], [], Progress())] == ["python"]
    assert "No such file" in check(venv, "true").error


@pytest.mark.parametrize("command", ["", "  ", "''", "python 'a.py"])
def test_a_bad_command_is_refused(command):
    with pytest.raises(BadInput, match="--check"):
        parse_check(command)


def test_the_command_runs_in_the_shell_as_if_activated(venv, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_text(
        "import os, sys; print(sys.prefix, *map(os.getenv, ['VIRTUAL_ENV', 'X', 'KERAS_BACKEND']), sys.stdin.read())"
    )
    command = "cd src && X=1 python a.py"
    assert parse_check(command)[0] == "cd"
    assert check(venv, command) == CheckRun(True, "", f"{venv.root} {venv.root} 1 jax")


@pytest.mark.parametrize("shebang", ["#!{}", "#!/bin/sh\n'''exec' '{}' \"$0\" \"$@\"\n' '''"])
def test_scripts_run_the_stage_and_never_the_old_venv(venv, tmp_path, monkeypatch, shebang):
    old = bare_venv(tmp_path / "old", sys.executable)
    for script in (venv.bin / "tool", old.bin / "removed"):
        script.write_text(f"{shebang.format(old.python)}\nimport sys; print(sys.prefix, sys.argv[1])\n")
        script.chmod(0o755)
    (venv.bin / "python3").unlink()
    venv.python.unlink()
    venv.python.symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setenv("VIRTUAL_ENV", str(old.root))
    monkeypatch.setenv("PATH", f"{old.bin}:{os.defpath}")
    before = sorted(venv.root.rglob("*"))
    assert check(venv, "tool 'a b'").output == f"{venv.root} a b"
    assert check(venv, "python3 -c 'import sys; print(sys.prefix)'").output == str(venv.root)
    assert check(venv, "removed x").error.startswith("command not found")
    assert sorted(venv.root.rglob("*")) == before


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("python -c '1/0' || (echo bye; exit 1)", "ZeroDivisionError: division by zero"),
        ("python -c 'import os; os.abort()'; exit $?", "the command was ended by SIGABRT"),
        ("kill -TERM $$", "the command was ended by SIGTERM"),
        ("exit 3", "the command exited with status 3"),
        (r"printf '1%%\r\033[31mno\a data\033[0m\n'; exit 2", "the command exited with status 2: no data"),
    ],
)
def test_one_line_says_why(venv, command, error):
    run = check(venv, command)
    assert (run.ok, run.error) == (False, error)


def test_only_the_end_of_the_output_is_kept(venv):
    tracemalloc.start()
    run = check(venv, "head -c 100000000 /dev/zero; seq 1000")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.output.split() == [str(number) for number in range(941, 1001)] and peak < 20e6


def test_progress_shows_the_latest_line_and_ctrl_c_ends_the_children(venv, tmp_path):
    class Interrupting(Progress):
        is_live = True

        def detail(self, text):
            if text == "epoch 2":
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_check(venv, "sleep 30 & echo $! >pid; echo epoch 1; echo epoch 2; wait", tmp_path, Interrupting())
    signal.signal(signal.SIGINT, previous)
    assert has_ended(tmp_path / "pid")


def test_what_the_command_leaves_running_is_ended(venv, tmp_path):
    assert check(venv, "sleep 300 & echo $! >pid").ok
    assert has_ended(tmp_path / "pid")
