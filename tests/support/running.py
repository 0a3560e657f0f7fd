"""Runs tfsetup, and other programs, as a user would."""

import functools
import json
import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import pytest

from support.in_fork import run_tfsetup
from tfsetup.detect.pythons import find_pythons

ROOT = Path(__file__).parents[2]
STANDIN = ROOT / "tests" / "standin" / "run"
TFSETUP = [sys.executable, "-m", "tfsetup"]
# What the tests with real wheels were written against. A new recipe is tried by its qualification.
REAL_RELEASE = "2.22"
AWKWARD_NAME = "é ü 'single' \"double\" $(touch pwned) `touch pwned`; $HOME"
_FIRST_ENVIRONMENT = dict(os.environ)  # before a test has changed it
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_PRELOAD")
_SECONDS_TO_RUN = 1200


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def environment(changes=None):
    """This process's environment without an active venv or GPU settings. A None in `changes` unsets."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "VIRTUAL_ENV" and not name.startswith(("CUDA_", "TFSETUP_SET_", "XLA_", "TF_"))
    }
    return {name: str(value) for name, value in {**inherited, **(changes or {})}.items() if value is not None}


def run(*command, env=None, cwd=None, expect=0, timeout=_SECONDS_TO_RUN, stdin=""):
    """Run to the end and check the exit status, unless `expect` is None."""
    done = subprocess.run(
        [str(part) for part in command],
        env=environment(env),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert expect is None or done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return Result(done.args, done.returncode, done.stdout, done.stderr)


def on_standin(mode):
    """The words that put a command on the stand-in driver. `mode` is False, True or "open"."""
    return [STANDIN, "--open"] if mode == "open" else [STANDIN] if mode else []


# Starting a fork polls all the others. Of two threads that read one's exit status, one would get 255.
_POLLING = threading.Lock()


@functools.cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.preload"])
    # The server does not get this process's sys.path.
    with mock.patch.dict(os.environ, _FIRST_ENVIRONMENT | {"PYTHONPATH": str(ROOT / "tests")}, clear=True):
        multiprocessing.forkserver.ensure_running()
    return context


def run_in_fork(*arguments, env=None, cwd=None, expect=0, **options):
    """Like `run`, for tfsetup in a fork of a process that has imported it. `options` are those of `run_tfsetup`."""
    words = [str(word) for word in arguments]
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = _fork_server().Process(
            target=run_tfsetup, args=(words, environment(env), cwd or os.getcwd(), streams), kwargs=options
        )
        with _POLLING:
            process.start()
        multiprocessing.connection.wait([process.sentinel], _SECONDS_TO_RUN)
        with _POLLING:
            status = process.exitcode
            process.kill()
        result = Result(words, status, *(path.read_text() for path in streams))
    assert expect is None or result.returncode == expect, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def _needs_own_start(arguments, env):
    """Whether a fork would behave in another way than a new process."""
    changed = {name for name, _ in environment(env).items() ^ _FIRST_ENVIRONMENT.items()}
    shows_password = any(re.search("://[^/]*@", str(word)) for word in arguments)  # tfsetup restarts to hide it
    return arguments[:1] == ("run",) or shows_password or any(name.startswith(_READ_AT_START) for name in changed)


@functools.cache
def _standin_folder():
    command = [STANDIN, "printenv", "LD_LIBRARY_PATH"]
    path = subprocess.check_output(command, env=_FIRST_ENVIRONMENT, text=True)
    return path.strip().split(os.pathsep)[0]


def _with_standin(env):
    """What `standin/run` sets. A fork can take it up late, since only tfsetup's children load the driver."""
    folders = [_standin_folder(), environment(env).get("LD_LIBRARY_PATH")]
    return {**(env or {}), "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def tfsetup(*arguments, standin=False, env=None, own_start=False, **options):
    """A fork saves the imports, which are half of a short run. `own_start` asks for a new process."""
    fork_can_do_it = standin != "open" and options.keys() <= {"cwd", "expect"} and not _needs_own_start(arguments, env)
    if fork_can_do_it and not own_start:
        result = run_in_fork(*arguments, env=_with_standin(env) if standin else env, **options)
    else:
        result = run(*on_standin(standin), *TFSETUP, *arguments, env=env, **options)
    assert "Traceback" not in result.stderr or arguments[0] == "run", result.stderr
    return result


def python_in(venv, code, standin=False, **options):
    """Run `code` in the venv's bare interpreter, without activation."""
    return run(*on_standin(standin), Path(venv) / "bin" / "python", "-c", code, **options)


def missing(what):
    """Skip on a developer's machine, and fail in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_python(minor):
    """The interpreter itself, where PATH may offer only a version manager's shim."""
    found = (python.path for python in find_pythons() if python.version.startswith(f"{minor}."))
    return next(found, None) or missing(f"Python {minor}")


def require(program):
    return shutil.which(program) or missing(program)
