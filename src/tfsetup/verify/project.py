"""Whether a project's own code can run in a venv: its imports and names, and the command of --check."""

import contextlib
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfsetup.environment.payloads import Event, describe_ending, run_payload, unactivated_environment
from tfsetup.environment.venv import Venv
from tfsetup.model.errors import BadInput
from tfsetup.model.progress import Progress
from tfsetup.model.proof import CheckRun, Miss
from tfsetup.system.process import Finished

SECONDS_TO_IMPORT = 120.0
EXCEPTION = re.compile(r"(?m)^(?:E +)?((?:[A-Za-z_][\w.]{0,200})?(?:Error|Exception)(?::.*|$))")
_NO_GPU_OR_WINDOW = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "MPLBACKEND": "Agg",
    "QT_QPA_PLATFORM": "offscreen",
    "SDL_VIDEODRIVER": "dummy",
}
# Nobody is there to close a plot, and errors must come in order with the output. The user's own values win.
_FOR_A_CHECK = {
    "MPLBACKEND": "Agg",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "PYTHONDONTWRITEBYTECODE": "1",
}
_LONGEST_WAIT = 49 * 24 * 3600  # the most that Windows can wait for a process
_KEPT_LINES = 60
_LONGEST_LINE = 1000
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()].)")
_PYTHON_SHEBANG = re.compile(rb"#!(?:/bin/sh\n'''exec' )?['\"]?(/.*)/python[\d.]*['\"]?\s")


def find_misses(venv: Venv, modules: Sequence[str], names: Sequence[str], progress: Progress) -> tuple[Miss, ...]:
    """Imports `modules` and looks up the dotted `names`. Each miss is named by its shortest prefix that fails."""
    misses: dict[str, str] = {}

    def note(event: Event) -> None:
        if "miss" in event:
            misses.update([event["miss"]])
        elif "begin" in event and progress.is_live and "." not in event["begin"][0]:
            progress.detail(f"import {event['begin'][0]}")

    with tempfile.TemporaryDirectory(prefix="tfsetup-", ignore_cleanup_errors=True) as scratch:
        request = Path(scratch, "request.json")
        while modules or names:
            request.write_text(json.dumps({"modules": [*modules], "names": [*names], "missed": [*misses]}), "utf-8")
            outcome = run_payload(
                venv,
                "project_probe",
                {"task": "misses", "request_file": str(request), "seconds": SECONDS_TO_IMPORT},
                env=unactivated_environment(_NO_GPU_OR_WINDOW),
                timeout=SECONDS_TO_IMPORT * (len(modules) + 5),  # the process times each import itself
                on_event=note,
            )
            if outcome.finished:
                break
            # The next process leaves out what ended this one.
            name = outcome.last_step[0] if outcome.last_step else "python"
            misses.setdefault(name, describe_ending(outcome, SECONDS_TO_IMPORT))
            if outcome.last_step is None:
                break
    return tuple(Miss(name, _printable(error)) for name, error in misses.items())


def parse_check(command: str) -> list[str]:
    """The command's words. It is for refusing a bad command early, since `run_check` gives the text to the shell."""
    fix = 'Give it one quoted command, as in: --check "python train.py"'
    try:
        # cmd knows only double quotes, and forgives an open one.
        words = command.split() if os.name == "nt" else shlex.split(command, comments=True)
    except ValueError as error:
        raise BadInput("bad-option", f"cannot read the command of --check: {str(error).lower()}", fix) from None
    if not any(words):
        raise BadInput("bad-option", "the command of --check is empty", fix)
    return words


def run_check(venv: Venv, command: str, folder: Path, progress: Progress) -> CheckRun:
    """Runs `command` through the shell in `folder`, as if `venv` were activated. `venv` may be a stage."""
    shown = ""

    def note(event: Event) -> None:
        nonlocal shown
        if (lines := _lines(event.get("latest", ""))) and lines[-1] != shown:
            shown = lines[-1]
            progress.detail(shown.strip())

    seconds_between = 0.2 if progress.is_live else 5
    arguments = {
        "task": "check",
        "command": command,
        "folder": str(folder.absolute()),
        "seconds_between": seconds_between,
    }
    with _program_folders(venv) as folders:
        env = _activated(venv, folders)
        outcome = run_payload(
            venv, "project_probe", arguments, env=env, timeout=_LONGEST_WAIT, on_event=note, exact_env=True
        )
    result = next((event for event in outcome.events if "status" in event), None)
    if result is None:
        return CheckRun(False, _printable(f"the check {outcome.process.ending}{outcome.process.last_error}"))
    lines = _lines(result["output"])
    error = _why_it_failed(result["status"], lines) if result["status"] else ""
    return CheckRun(not error, error, "\n".join(lines[-_KEPT_LINES:]))


def _activated(venv: Venv, folders: Sequence[Path]) -> dict[str, str]:
    env = {**_FOR_A_CHECK, **unactivated_environment()}
    # The active venv may be the one that the stage replaces. Its scripts must not stand in for missing ones.
    active = env.pop("VIRTUAL_ENV", None)
    others = [entry for entry in os.get_exec_path(env) if not active or Path(entry) != Venv(Path(active)).bin]
    env.pop("PYTHONHOME", None)
    return {**env, venv.root_variable: str(venv.root), "PATH": os.pathsep.join([*map(str, folders), *others])}


@contextlib.contextmanager
def _program_folders(venv: Venv) -> Iterator[list[Path]]:
    """A stage's scripts already name the final venv's Python. So each gets a wrapper that runs it with the stage's."""
    wrapped = {script.name: [venv.python, script] for script in venv.bin.glob("*") if _is_for_another(script, venv)}
    if os.name != "nt" and not (venv.bin / "python3").exists():  # as on the stage of a conda environment
        wrapped["python3"] = [venv.python]
    if not wrapped:
        yield [venv.bin]
        return
    # The usual temporary folder may forbid running programs.
    with tempfile.TemporaryDirectory(prefix=".tfsetup-check-", dir=venv.root) as folder:
        for name, words in wrapped.items():
            wrapper = Path(folder, name)
            wrapper.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n'))
            wrapper.chmod(0o755)
        yield [Path(folder), venv.bin]


def _is_for_another(script: Path, venv: Venv) -> bool:
    if os.name == "nt" or not script.is_file():  # Windows launchers have relative paths
        return False
    with script.open("rb") as stream:
        match = _PYTHON_SHEBANG.match(stream.read(8192))
    return match is not None and os.fsdecode(match[1]) != str(venv.bin)


def _why_it_failed(status: int, lines: Sequence[str]) -> str:
    if 128 < status < 160:  # how a shell reports a signal
        status = 128 - status
    exceptions = EXCEPTION.findall("\n".join(lines[-_KEPT_LINES:]))
    if exceptions and status > 0 and status != 127:
        return str(exceptions[-1])
    ending = "command not found" if status == 127 else f"the command {Finished(status, '', '').ending}"
    return f"{ending}: {lines[-1].strip()}" if lines and status > 0 else ending


def _lines(output: str) -> list[str]:
    """The lines that would stay on a screen, without the empty ones."""
    lines = (_printable(line.rstrip("\r").rpartition("\r")[2]) for line in output.split("\n"))
    return [line for line in lines if line]


def _printable(line: str) -> str:
    line = "".join(filter(str.isprintable, _TERMINAL_CODE.sub("", line).replace("\t", "    "))).rstrip()
    # Only whole words, since half of a URL would no longer be recognised as holding a credential.
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE].rpartition(" ")[0] + " ..."
