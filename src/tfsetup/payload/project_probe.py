"""Tries a project in the venv: its imports and names, or the user's own command."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .reporting import begin, emit, finish, summary_of

_KEPT_BYTES = 1 << 17
_SHOWN_BYTES = 1 << 10
_SECONDS_FOR_LAST_OUTPUT = 0.5  # a process that the command left behind may hold the pipe for ever


def main(task: str, **arguments: Any) -> None:
    if task == "check":
        _run_command(**arguments)
    else:
        _find_misses(**arguments)


def _find_misses(request_file: str, seconds: float) -> None:
    with open(request_file, encoding="utf-8") as stream:
        request = json.load(stream)
    gc.set_threshold(50_000)  # TensorFlow's import creates a million objects that stay
    walker = _Walker(set(request["missed"]), seconds)
    for module in request["modules"]:
        walker.walk(module, is_module=True)
    for name in request["names"]:
        walker.walk(name, is_module=False)
    with walker.reporting():
        finish()


class _Walker:
    def __init__(self, missed: set[str], seconds: float) -> None:
        self._missed, self._seconds = missed, seconds
        self._found: dict[str, object] = {}
        # A module may print without end, or close the standard streams. So the report gets its own.
        self._stdout, self._stderr = (os.fdopen(os.dup(number), "w", encoding="utf-8") for number in (1, 2))
        for number in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        with contextlib.redirect_stdout(self._stdout), contextlib.redirect_stderr(self._stderr):
            yield

    def walk(self, dotted: str, *, is_module: bool) -> None:
        """Goes from the left, and reports the first part that is missing."""
        name, parent = "", None
        for part in dotted.split("."):
            name = f"{name}.{part}" if name else part
            if name in self._missed or part == "__main__":
                return
            if name not in self._found:
                self._try(name, parent, is_module)
            found = self._found.get(name)
            if not isinstance(found, ModuleType):
                return
            parent = found

    def _try(self, name: str, parent: ModuleType | None, is_module: bool) -> None:
        with self.reporting():
            begin(name, "CPU:0", self._seconds)
        # An earlier module may have closed them.
        sys.stdout, sys.stderr = (open(os.devnull, "w", encoding="utf-8") for _ in range(2))  # noqa: SIM115
        try:
            self._found[name] = _module(parent, name) if parent is None or is_module else _member(parent, name)
        except BaseException as error:  # a module may call sys.exit
            self._missed.add(name)
            with self.reporting():
                emit(miss=[name, summary_of(error)])


def _module(parent: ModuleType | None, name: str) -> ModuleType:
    """The code reaches names through attributes. In TensorFlow 1.15, `tf.lite` is not the module of that name."""
    imported = importlib.import_module(name)
    attribute = getattr(parent, name.rpartition(".")[2], None)
    return attribute if isinstance(attribute, ModuleType) else imported


def _member(parent: ModuleType, name: str) -> object:
    """As `from parent import member` finds it."""
    try:
        return getattr(parent, name.rpartition(".")[2])
    except AttributeError as error:
        absent = error
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the submodule is there, and lacks something else
    raise absent


def _run_command(command: str, folder: str, seconds_between: float) -> None:
    """Stands between the command and tfsetup, which keeps all that a child prints. Only the end is passed on."""
    child = subprocess.Popen(
        command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    end = b""

    def read() -> None:
        nonlocal end
        assert child.stdout
        while True:
            chunk = os.read(child.stdout.fileno(), _KEPT_BYTES)
            if not chunk:
                return
            end = (end + chunk)[-_KEPT_BYTES:]

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    started = time.monotonic()
    while child.returncode is None:
        try:
            # The reports grow rarer, so that even days of training make only a few hundred.
            child.wait(seconds_between * (1 + (time.monotonic() - started) / 20))
        except subprocess.TimeoutExpired:
            emit(latest=end[-_SHOWN_BYTES:].decode("utf-8", "replace"))
    reader.join(_SECONDS_FOR_LAST_OUTPUT)
    emit(status=child.returncode, output=end.decode("utf-8", "replace"))
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)  # ends what the command left running, and this process
    finish()
