"""Two commands at once lose nothing."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tfsetup.detect.machine import detect_machine
from tfsetup.environment.venv import Venv
from tfsetup.install.workflow import install
from tfsetup.model.progress import Progress
from tfsetup.request.options import InstallOptions
from tfsetup.system.files import write_by_rename


def test_a_setting_saved_during_a_verification_is_kept(tiny, monkeypatch):
    tiny.install()
    for name, value in tiny.env.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, str(value))

    def meanwhile(*_):  # the tiny TensorFlow fails, so this is called between the checks and their record
        tiny.tfsetup("config", "--venv", tiny.venv, "--threads", "3")
        return ()

    assert install(Venv(tiny.venv), InstallOptions(), detect_machine(), Progress(), meanwhile).state == "failed"
    assert (tiny.manifest["state"], tiny.manifest["request"]["settings"]["threads"]) == ("failed", 3)


def test_two_writers_of_one_file_do_not_collide(tmp_path):
    texts = ["a" * 10_000, "b" * 10_000] * 300
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: write_by_rename(tmp_path / "file", text), texts))
    assert [path.read_text() in texts for path in tmp_path.iterdir()] == [True]


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_kill_ends_children_and_grandchildren_without_code_between_fork_and_exec():
    code = """
import os
from tfsetup.system.process import run
os.register_at_fork(before=lambda: print("preexec_fn was used", flush=True))
run(["sh", "-c", "sleep 100 & echo $$ $!; wait"], timeout=100, on_stdout=lambda line: print(line, flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as parent:
        try:
            pids = [int(word) for word in parent.stdout.readline().split()]
            assert list(map(is_running, pids)) == [True, True]
        finally:
            os.kill(parent.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
