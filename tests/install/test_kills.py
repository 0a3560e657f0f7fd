"""Kills an upgrade again and again, while a program works in the project, which is also the venv.

For another number of kills on each route:  KILLS=334 pytest -m slow tests/install/test_kills.py -s
"""

import collections
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import forked
from support.running import ROOT, missing

NUMPY = {"3.0.1": "1.0", "3.1.0": "2.0"}
ROUTES = ["exchange", "file by file", "other disk"]
IMPORT = "import friend, numpy, tensorflow; print(tensorflow.__version__, numpy.__version__)"


class Program:
    """One from tests/support/, which answers each line with a line."""

    def __init__(self, name, *arguments):
        command = [sys.executable, ROOT / "tests/support" / name, *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def tell(self, text=""):
        self.process.stdin.write(f"{text}\n".encode())

    def ask(self, text=""):
        self.tell(text)
        answer = b""
        while not answer.endswith(b"\n"):
            answer += self.process.stdout.read(65536) or pytest.fail("the program has ended")
        return json.loads(answer)


@pytest.fixture
def other_disk(tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        missing("a second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def users_state(places):
    found = [path for place in places for pattern in ("mine*", "mine/*") for path in place.glob(pattern)]
    files = {str(path): path.read_text() for path in found if path.is_file()}
    return [files, {str(path): path.stat().st_mode & 0o777 for path in found if path.is_dir()}]


def moment(choices, kill):
    if kill % 2 == 0:
        return ("journal", 0) if kill % 4 else ("change-over", 0)  # the first visible signs: the journal, the guard
    if kill % 4 == 1:
        return "journal", choices.randrange(1, choices.choice([5, 60]))
    return "start", choices.randrange(150)


def whole_release(tiny):
    done = subprocess.run([tiny.venv / "bin/python", "-c", IMPORT], capture_output=True, text=True, cwd="/")
    assert (done.returncode, done.stderr) == (0, "")
    release, numpy = done.stdout.split()
    assert (numpy, tiny.manifest["plan"]["tensorflow"]) == (NUMPY[release], release)
    assert [path.name for path in tiny.site.glob("tensorflow_cpu-*")] == [f"tensorflow_cpu-{release}.dist-info"]
    assert len(list(tiny.site.glob("numpy-*"))) == 1
    return release


def prepare(tiny, route, request):
    """Installs each release in turn and keeps a copy of it. Returns the folders that the user works in."""
    for age, release in enumerate(reversed(NUMPY)):
        forked.install(tiny, "--tf", release, "--with", "friend")
        shutil.copytree(tiny.venv, tiny.root / release, symlinks=True)
        # Python tells stale bytecode by size and second, and both releases' modules could share those.
        for module in (tiny.root / release).glob("lib/*/site-packages/*/*.py"):
            os.utime(module, (age, age))
    if route == "other disk":
        (tiny.venv / "lib").symlink_to(shutil.move(tiny.venv / "lib", request.getfixturevalue("other_disk")))
    (tiny.venv / "runs").mkdir()
    among_packages = [tiny.site, tiny.site / "numpy"] if route == "file by file" else []
    return [tiny.venv / "runs", tiny.venv, tiny.venv / "bin", *among_packages]


@pytest.mark.parametrize("kills", [8, pytest.param(int(os.environ.get("KILLS", 68)), marks=pytest.mark.slow)])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.sampled
def test_kills_cost_a_working_user_nothing(tiny, route, kills, request):
    places = prepare(tiny, route, request)
    inodes = [place.stat().st_ino for place in places]
    choices, ends, release = random.Random(f"{route} {kills}"), collections.Counter(), "3.0.1"
    user, upgrader = Program("busy_user.py", kills, *places), Program("upgrader.py", tiny.venv)
    with user.process, upgrader.process:
        while ends.total() < kills:
            (wanted,), at = NUMPY.keys() - {release}, moment(choices, ends.total())
            user.tell()
            order = {"source": str(tiny.root / wanted), "at": at, "exchange": route != "file by file"}
            status = upgrader.ask(json.dumps(order))
            assert status in (0, -signal.SIGKILL)
            user.ask()  # it works on after the kill
            seen_first = whole_release(tiny) if choices.random() < 0.5 else None  # or else tfsetup recovers first
            user.tell()
            assert upgrader.ask("null") == 0
            last_state = user.ask()
            release = whole_release(tiny)
            assert seen_first in (None, release)
            assert users_state(places) == last_state
            assert [place.stat().st_ino for place in places] == inodes
            assert tiny.litter() == []
            if status:
                ends[
                    at[0] if at[1] or at[0] == "start" else f"first sign of the {at[0]}",
                    "new" if release == wanted else "old",
                ] += 1
    print(route, dict(ends))


@pytest.mark.parametrize(("route", "step"), [("exchange", 2), ("file by file", 12)])
@pytest.mark.sampled
def test_the_whole_command_is_killed_in_its_change_over(tiny, route, step, request):
    prepare(tiny, route, request)
    options = {"at": ("journal", step), "send": signal.SIGKILL, "exchange": route != "file by file"}
    forked.install(tiny, "--tf", "3.1", expect=-signal.SIGKILL, **options)
    assert whole_release(tiny) == "3.1.0"
    assert not forked.install(tiny).json["changed"]
    assert tiny.litter() == []
