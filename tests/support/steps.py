"""Watches the steps that this process takes on files, through Python's audit events."""

import contextlib
import os
import sys

from tfsetup.payload.journal import GUARD, JOURNAL

_FIRST_FILES = {"change-over": f"site-packages/{GUARD}", "journal": JOURNAL}
_STEPS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "subprocess.Popen", "ctypes.dlsym"}


def lack_exchange():
    """As on NFS and Windows, two folders cannot be swapped in one step."""

    def on_event(event, arguments):
        if event == "ctypes.dlsym" and arguments[1] == "renameat2":
            raise AttributeError(arguments[1])

    sys.addaudithook(on_event)


def act_at(phase, count, act):
    """Call `act` before the step that comes `count` steps into `phase`.

    The phases are "start", "staging", which begins once the stage has its clone, "change-over", which begins when
    its guard is in the venv, and "journal", from when there is no way back.
    """
    remaining = count if phase == "start" else None
    is_cloned = False

    def on_event(event, arguments):
        nonlocal remaining, is_cloned
        if event not in _STEPS:
            return
        if remaining is not None:
            remaining -= 1
            if remaining == -1:
                act()
            return
        with contextlib.suppress(TypeError, IndexError):
            target = os.fspath(arguments[1])
            is_cloned = is_cloned or (event == "os.link" and "site-packages" in target)
            if event == "os.rename" and phase in _FIRST_FILES and target.endswith(_FIRST_FILES[phase]):
                remaining = count
        if phase == "staging" and is_cloned and event == "subprocess.Popen":
            remaining = count

    sys.addaudithook(on_event)
