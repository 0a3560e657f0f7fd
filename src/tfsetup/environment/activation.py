"""Activation hooks: a script per shell in the venv's tfsetup/ folder, called from the venv's own scripts."""

import contextlib
import hashlib
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfsetup.environment.venv import CondaEnvironment, Venv
from tfsetup.model.request import DEVICE_VARIABLES, KNOWN_VARIABLES
from tfsetup.payload.startup import ROOT_PLACEHOLDER
from tfsetup.system.files import write_by_rename
from tfsetup.system.quoting import quote_csh, quote_fish, quote_powershell
from tfsetup.system.templates import fill, fill_rows

_TEMPLATES = Path(__file__).with_name("templates")
_END = r"\Z"
# What makes the venv's own scripts call the hooks. For each script: a pattern, and the text to insert after it.
SCRIPT_PATCHES = {
    "activate": {
        r"^deactivate *\(\) *\{.*\n": (
            "    if command -v _tfsetup_undo >/dev/null; then _tfsetup_undo; unset -f _tfsetup_undo; fi\n"
        ),
        _END: '\nif [ -f "$VIRTUAL_ENV/tfsetup/activate.sh" ]; then . "$VIRTUAL_ENV/tfsetup/activate.sh"; fi\n',
    },
    "activate.fish": {
        r"^function deactivate\b.*\n": (
            "    if functions -q _tfsetup_undo; _tfsetup_undo; functions -e _tfsetup_undo; end\n"
        ),
        _END: '\nif test -f "$VIRTUAL_ENV/tfsetup/activate.fish"; source "$VIRTUAL_ENV/tfsetup/activate.fish"; end\n',
    },
    "activate.csh": {
        r"^(?=alias deactivate)": "if (! $?_tfsetup_undo) set _tfsetup_undo = /dev/null\n",
        r"^alias deactivate '": "test -f $_tfsetup_undo:q && source $_tfsetup_undo:q; ",
        _END: "\nif (-f $VIRTUAL_ENV:q/tfsetup/activate.csh) source $VIRTUAL_ENV:q/tfsetup/activate.csh\n",
    },
    "[Aa]ctivate.ps1": {
        r"^function global:deactivate.*\{.*\n": (
            "    if (Test-Path function:_tfsetup_undo) { _tfsetup_undo; Remove-Item function:_tfsetup_undo }\n"
        ),
        r"^(?=# SIG # Begin)|\Z": (  # no code may follow a signature
            '\nif (Test-Path -LiteralPath "$env:VIRTUAL_ENV/tfsetup/activate.ps1") {'
            ' Invoke-Expression (Get-Content -Raw -LiteralPath "$env:VIRTUAL_ENV/tfsetup/activate.ps1") }\n'
        ),
    },
    "activate.bat": {
        _END: '\r\n@if exist "%~dp0..\\tfsetup\\activate.bat" call "%~dp0..\\tfsetup\\activate.bat"\r\n',
    },
    "deactivate.bat": {
        _END: '\r\n@if exist "%~dp0..\\tfsetup\\deactivate.bat" call "%~dp0..\\tfsetup\\deactivate.bat"\r\n',
    },
}


@dataclass(frozen=True)
class Shell:
    templates: tuple[str, ...]
    quote: Callable[[str], str]
    venv_variable: str  # the venv's folder, ready to be followed by a quoted word


def _quote_cmd(text: str) -> str:
    """For use inside `set "NAME=..."`, the only form that cmd has."""
    return text.replace("%", "%%").replace('"', "")


SHELLS = (
    Shell(("activate.sh",), shlex.quote, '"$VIRTUAL_ENV"'),
    Shell(("activate.fish",), quote_fish, '"$VIRTUAL_ENV"'),
    Shell(("activate.csh", "deactivate.csh"), quote_csh, "$VIRTUAL_ENV:q"),
    Shell(("activate.ps1",), quote_powershell, "$env:VIRTUAL_ENV + "),
    Shell(("activate.bat", "deactivate.bat"), _quote_cmd, "%VIRTUAL_ENV%"),
)


def _read(path: Path) -> str:
    return path.read_bytes().decode("utf-8", "surrogateescape")


def _render(shell: Shell, template: str, env: dict[str, str], root_variable: str) -> str:
    def word(value: str) -> str:
        if value.startswith(ROOT_PLACEHOLDER):
            root = shell.venv_variable.replace(Venv.root_variable, root_variable)
            return root + shell.quote(value.removeprefix(ROOT_PLACEHOLDER))
        return shell.quote(value)

    # CUDA_DEVICE_ORDER is set only if the user has no CUDA_VISIBLE_DEVICES. So it comes first, and tests that one.
    devices, order = DEVICE_VARIABLES
    names = sorted(env.keys() & set(KNOWN_VARIABLES), key=lambda name: (name != order, name))
    rows: dict[str, list[dict[str, str]]] = {
        "known": [{"name": name} for name in KNOWN_VARIABLES],
        "variable": [
            {"name": name, "guard": devices if name == order else name, "value": word(env[name])} for name in names
        ],
        "watch": [{}] if names else [],  # for a switch to another venv
    }

    text = fill_rows(fill((_TEMPLATES / template).read_text("utf-8"), {"root": root_variable}), rows)
    return text.replace("\n", "\r\n") if template.endswith(".bat") else text


def activation_files(venv: Venv, env: dict[str, str]) -> dict[Path, str]:
    """Each file that the activation hooks consist of or touch, as it should be."""
    if isinstance(venv, CondaEnvironment):
        return _conda_files(venv, env)
    files: dict[Path, str] = {}
    for shell in SHELLS:
        files |= {venv.records / name: _render(shell, name, env, venv.root_variable) for name in shell.templates}
    for name, patches in SCRIPT_PATCHES.items():
        files |= {script: _patched(_read(script), patches) for script in venv.bin.glob(name)}
    return files


def _patched(script: str, patches: dict[str, str]) -> str:
    for pattern, text in patches.items():
        place = re.search(pattern, script, re.M)
        if place and text.strip() not in script:
            script = script[: place.end()] + text + script[place.end() :]
    return script


def _conda_files(conda: CondaEnvironment, env: dict[str, str]) -> dict[Path, str]:
    """conda runs the scripts in two folders. To deactivate, it gets a hook that sets no variables."""
    files, folder = {}, conda.root / "etc/conda"
    for shell in SHELLS:
        first, last = shell.templates[0], shell.templates[-1]
        name = f"tfsetup{Path(first).suffix}"
        if name.endswith(".bat"):
            continue
        files[folder / "activate.d" / name] = _render(shell, first, env, conda.root_variable)
        files[folder / "deactivate.d" / name] = _render(shell, last, {}, conda.root_variable)
        for template in shell.templates[1:]:
            files[conda.records / template] = _render(shell, template, env, conda.root_variable)
    return files


def remove_activation(venv: Venv) -> None:
    if isinstance(venv, CondaEnvironment):
        _remove_conda_files(venv)
        return
    for shell in SHELLS:
        for template in shell.templates:
            (venv.records / template).unlink(missing_ok=True)
    for name, patches in SCRIPT_PATCHES.items():
        for script in venv.bin.glob(name):
            for text in patches.values():
                write_by_rename(script, _read(script).replace(text, ""))


def _remove_conda_files(conda: CondaEnvironment) -> None:
    for path in _conda_files(conda, {}):
        path.unlink(missing_ok=True)
    for folder in ("etc/conda/activate.d", "etc/conda/deactivate.d", "etc/conda", "etc"):
        with contextlib.suppress(OSError):
            (conda.root / folder).rmdir()


def scripts_digest(venv: Venv) -> str:
    """Shows later whether the user has put lines of their own into the venv's activation scripts."""
    scripts = sorted(venv.bin.glob("*[aA]ctivate*"))
    return hashlib.sha256(b"".join(script.read_bytes() for script in scripts if script.is_file())).hexdigest()[:16]


def fix_quoting(venv: Venv) -> None:
    """uv quotes a new venv's path for sh in every script, which breaks on `!` in csh and on a backslash in fish."""
    for name, command, quote in (("csh", "setenv", quote_csh), ("fish", "set -gx", quote_fish)):
        script = venv.bin / f"activate.{name}"
        if script.exists():
            start = f"{command} VIRTUAL_ENV "
            lines = _read(script).split("\n")
            fixed = (start + quote(str(venv.root)) if line.startswith(f"{start}'") else line for line in lines)
            write_by_rename(script, "\n".join(fixed))
