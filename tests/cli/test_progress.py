"""What a download looks like, with the real uv."""

import os
import random
import re
import subprocess
import time

import pytest
from support import index
from support.running import TFSETUP, environment
from support.wheels import make_wheel

from tfsetup.system.terminal import open_terminal

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@pytest.fixture
def large(tiny):
    content = random.Random(0).randbytes(4_000_000)
    tiny.index.wheels.update([make_wheel("large", "1.0", {"large/weights.bin": content})])


def test_a_log_gets_the_size_the_percent_and_the_speed(tiny, large):
    log = tiny.tfsetup(*tiny.install_arguments("--with", "large")).stderr
    assert re.search(r"downloading large \(3\.8 MiB\)\n +100%  4\.0/4\.0 MB  [0-9.]+ MB/s\n", log), log


def test_80_columns_show_whole_figures_in_the_middle_of_a_file(tiny, large, monkeypatch):
    """The index holds back the second half of the file until the first is on the screen."""
    screen, send_wheel = [], index._Handler._send_wheel
    figures = re.compile(r" ([1-9][0-9])% +[0-9.]+/4\.0 MB +[0-9.]+ [kMG]?B/s")

    def send_in_parts(handler, content, fault):
        if len(content) < 4_000_000:
            return send_wheel(handler, content, fault)
        handler._answer(200, content, sent=1_000_000)
        sent = 1_000_000
        while sent < 3_500_000 and not figures.search(ESCAPE.sub("", "".join(screen))):
            sent += handler.wfile.write(content[sent : sent + 10_000])
            time.sleep(0.1)
        return handler.wfile.write(content[sent:])

    monkeypatch.setattr(index._Handler, "_send_wheel", send_in_parts)
    reader, device = os.openpty()
    words = [str(word) for word in (*TFSETUP, *tiny.install_arguments("--with", "large"))]
    env = environment(tiny.env | {"TERM": "xterm", "COLUMNS": "80"})
    with subprocess.Popen(words, env=env, cwd=tiny.project, stdout=subprocess.DEVNULL, stderr=device) as process:
        os.close(device)
        with open(reader, encoding="utf-8", errors="replace") as stream, pytest.raises(OSError):  # once it is closed
            screen.extend(stream)
    lines = ESCAPE.sub("", "".join(screen)).splitlines()
    assert process.returncode == 0 and "large" in tiny.packages()
    assert any(map(figures.search, lines)), lines
    assert max(map(len, lines)) <= 80


def test_a_terminal_keeps_the_lines_that_stay_on_the_screen():
    redrawn = []
    with open_terminal(redrawn.append) as terminal:
        os.write(terminal.device, b"bar 1/2\r\x1b[2Kbar 2/2\r\x1b[1A\x1b[2Kerror: it failed\n")
        os.close(terminal.device)
        assert (list(terminal), redrawn) == (["error: it failed\n"], ["bar 1/2\r", "bar 2/2\r"])
