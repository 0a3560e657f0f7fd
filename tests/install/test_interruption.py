import json
import random
import signal
import time

import pytest
from support.tiny import contents

RELEASES = {"3.0": "tensorflow-cpu 3.0.1", "3.1": "tensorflow-cpu 3.1.0"}


def prepare(tiny):
    tiny.install("--tf", "3.0")
    tiny.by_hand("install", "friend")
    (tiny.venv / "notes.txt").write_text("stray")


def assert_whole(tiny, releases):
    assert tiny.release() in releases
    assert tiny.python("import friend; print(friend.__version__)") == "1.0"
    assert (tiny.venv / "notes.txt").read_text() == "stray"
    assert tiny.release().endswith(tiny.manifest["plan"]["tensorflow"])


def wait_for_download(tiny, prefix):
    deadline = time.monotonic() + 120
    while not tiny.index.downloads(prefix):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.long])])
def test_kills_at_random_moments_lose_nothing(tiny, kills):
    prepare(tiny)
    start = time.monotonic()
    tiny.install("--tf", "3.1")
    duration, moments, landed, current = time.monotonic() - start, random.Random(kills), 0, "3.1"
    while landed < kills:
        current = "3.0" if current == "3.1" else "3.1"
        process = tiny.start_install("--tf", current)
        while not tiny.litter() and process.poll() is None:  # before that, it has only read
            time.sleep(0.002)
        time.sleep(moments.uniform(0, duration * 0.6))
        process.send_signal(moments.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]))
        process.communicate()
        landed += process.returncode != 0
        assert_whole(tiny, RELEASES.values())
        tiny.install("--tf", current)
        assert_whole(tiny, [RELEASES[current]])
        assert tiny.litter() == []
        assert not list(tiny.venv.rglob("*tfsetup-partial"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_with_one_json_object_and_cleans_up(tiny, ending):
    prepare(tiny)
    before = contents(tiny.venv)
    tiny.index.misbehave("tensorflow_cpu-3.1", "stall")
    process = tiny.start_install("--tf", "3.1")
    wait_for_download(tiny, "tensorflow_cpu-3.1")
    assert_whole(tiny, [RELEASES["3.0"]])
    process.send_signal(ending)
    stdout, _ = process.communicate()
    assert (process.returncode, json.loads(stdout)["error"]["code"]) == (130, "interrupted")
    assert contents(tiny.venv) == before
    assert tiny.litter() == []


def test_installs_into_one_venv_take_turns(tiny):
    processes = [tiny.start_install("--with", name) for name in ("friend", "pandas", "torch==1.0")]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], outputs
    assert {"friend", "pandas", "torch"} <= tiny.packages().keys()
    assert tiny.litter() == []


def test_a_file_saved_during_the_install_survives(tiny):
    prepare(tiny)
    tiny.env |= {"UV_HTTP_TIMEOUT": "2"}
    tiny.index.misbehave("tensorflow_cpu-3.1", "stall", times=1)
    process = tiny.start_install("--tf", "3.1")
    wait_for_download(tiny, "tensorflow_cpu-3.1")
    (tiny.venv / "results").mkdir()
    (tiny.venv / "results/late.txt").write_text("late")
    process.communicate()
    assert_whole(tiny, [RELEASES["3.1"]])
    assert (tiny.venv / "results/late.txt").read_text() == "late"


def test_a_shell_that_stands_in_the_venv_keeps_its_folder(tiny):
    prepare(tiny)
    inode = tiny.venv.stat().st_ino
    tiny.install("--tf", "3.1", cwd=tiny.venv)
    assert_whole(tiny, [RELEASES["3.1"]])
    assert tiny.venv.stat().st_ino == inode
