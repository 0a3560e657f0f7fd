"""Runs a program from payload/ in a venv's own Python, isolated from the caller's folder and settings."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfsetup import payload
from tfsetup.environment.base import Environment
from tfsetup.environment.venv import Venv
from tfsetup.payload.reporting import EVENT_MARK
from tfsetup.payload.startup import users_environment
from tfsetup.system import process
from tfsetup.system.process import Finished, run

Event = dict[str, Any]

# Makes payload/ a package of its own there, so that nothing else of tfsetup's environment is importable.
_LAUNCHER = """
import importlib, json, sys, types
package = sys.modules["_tfsetup_payload"] = types.ModuleType("_tfsetup_payload")
package.__path__ = [sys.argv[1]]
program, arguments = sys.argv[2], json.loads(sys.argv[3])
del sys.argv[1:]
importlib.import_module("_tfsetup_payload." + program).main(**arguments)
"""
_WATCHDOG_REPORT = re.compile(r"(?m)^Timeout \([0-9:. a-z,]+\)!$")
_SECONDS_TO_COMPILE = 900
_TENSORFLOW = ("tensorflow", "tensorflow_core", "keras", "tf_keras")


@dataclass(frozen=True)
class PayloadRun:
    events: tuple[Event, ...]
    process: Finished

    @property
    def finished(self) -> bool:
        return any("finished" in event for event in self.events)

    @property
    def last_step(self) -> tuple[str, str] | None:
        """The name and device of the step that began last."""
        begun = [event["begin"] for event in self.events if "begin" in event]
        return (begun[-1][0], begun[-1][1]) if begun else None

    @property
    def log(self) -> str:
        printed = (line for line in self.process.stdout.splitlines() if line and not line.startswith(EVENT_MARK))
        return self.process.stderr + "".join(f"{line}\n" for line in printed)


def describe_ending(outcome: PayloadRun, seconds: float) -> str:
    """Why a process did not finish, where each step had `seconds`."""
    process = outcome.process
    if process.timed_out:
        return f"did not finish within {seconds:g} seconds"
    if outcome.last_step is None:
        return f"the venv's Python {process.ending} before it ran anything{process.last_error}"
    return f"the process {process.ending}"


def unactivated_environment(changes: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment without what an activation put there. The start-up hook does its own work."""
    return {**users_environment(os.environ), **(changes or {})}


def run_payload(
    venv: Environment,
    program: str,
    arguments: Mapping[str, object],
    *,
    env: Mapping[str, str],
    timeout: float,
    on_event: Callable[[Event], None],
    isolated: bool = True,
    exact_env: bool = False,
) -> PayloadRun:
    """Call `main(**arguments)` of payload/PROGRAM.py. It leaves no file in the venv or the user's folders.

    Unless `isolated`, PYTHONPATH and the user's own site-packages apply. With `exact_env`, no variable is added.
    """
    events: list[Event] = []

    def read(line: str) -> None:
        if line.startswith(EVENT_MARK):
            with contextlib.suppress(ValueError):  # cut short by a crash
                events.append(json.loads(line.removeprefix(EVENT_MARK)))
                on_event(events[-1])

    options = ["-B", "-X", "faulthandler", "-X", "utf8"]
    if isolated:
        options.insert(0, "-I")
    folder = Path(payload.__file__).parent
    command: list[str | Path] = [venv.python, *options, "-c", _LAUNCHER, folder, program, json.dumps(arguments)]
    with tempfile.TemporaryDirectory(prefix="tfsetup-", ignore_cleanup_errors=True) as scratch:
        own = {
            **dict.fromkeys(("KERAS_HOME", "TMPDIR", "TEMP", "TMP"), scratch),
            "KERAS_BACKEND": "tensorflow",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
            "TF_CPP_MIN_LOG_LEVEL": "0",
            # Otherwise TensorFlow lists a small display card beside a large GPU, and then does not open it.
            "TF_MIN_GPU_MULTIPROCESSOR_COUNT": "1",
        }
        process = run(
            command, timeout=timeout, env=env if exact_env else {**env, **own}, cwd=Path(scratch), on_stdout=read
        )
    if process.returncode == 1 and _WATCHDOG_REPORT.search(process.stderr):
        process = replace(process, timed_out=True)
    return PayloadRun(tuple(events), process)


def compile_bytecode(venv: Venv, modules: Sequence[str] = _TENSORFLOW, *, uv_cache: Path | None = None) -> None:
    """If this fails, the first import is slower and nothing else.

    The bytecode is also kept in uv's cache, so that `uv cache clean` and `uv cache prune` clear it too.
    """
    script = Path(payload.__file__).with_name("warm.py")
    cache = uv_cache / "tfsetup-bytecode-v1" if uv_cache else ""
    command = [venv.python, "-I", "-S", "-B", script, venv.site_packages, cache, *modules]
    process.run([str(part) for part in command], timeout=_SECONDS_TO_COMPILE)
