"""Activation hooks: a script per shell in the venv's tfsetup/ folder, called from the venv's own scripts."""

import contextlib
import hashlib
import re
from pathlib import Path

from tfsetup.environment.venv import CondaEnvironment, Venv
from tfsetup.model.variables import DEVICE_VARIABLES, KNOWN_VARIABLES
from tfsetup.payload.startup import ROOT_PLACEHOLDER
from tfsetup.system.files import write_by_rename
from tfsetup.system.shells import SHELLS, Shell, quote_csh, quote_fish
from tfsetup.system.templates import fill, fill_rows

_TEMPLATES = Path(__file__).with_name("templates")


def _read(path: Path) -> str:
    return path.read_bytes().decode("utf-8", "surrogateescape")


def _render(shell: Shell, template: str, env: dict[str, str], root_variable: str) -> str:
    def word(value: str) -> str:
        if value.startswith(ROOT_PLACEHOLDER):
            return shell.venv_variable.replace(Venv.root_variable, root_variable) + shell.quote(
                value.removeprefix(ROOT_PLACEHOLDER)
            )
        return shell.quote(value)

    # The order is set only along with our own list, so it comes first and looks at the list too.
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
    files: dict[Path, str] = {}
    for shell in SHELLS:
        if isinstance(venv, CondaEnvironment):
            files |= _conda_files(venv, shell, env)
            continue
        files |= {venv.records / name: _render(shell, name, env, venv.root_variable) for name in shell.templates}
        for patch in shell.patches:
            for script in venv.bin.glob(patch.script):
                text = files.get(script) or _read(script)
                anchor = re.search(patch.anchor, text, re.M)
                if anchor and patch.text.strip() not in text:
                    text = text[: anchor.end()] + patch.text + text[anchor.end() :]
                files[script] = text
    return files


def _conda_files(conda: CondaEnvironment, shell: Shell, env: dict[str, str]) -> dict[Path, str]:
    """conda runs what is in these two folders. A hook that sets no variable undoes the last one's."""
    first, last = shell.templates[0], shell.templates[-1]
    name, folder = f"tfsetup{Path(first).suffix}", conda.root / "etc/conda"
    if name.endswith(".bat"):
        return {}
    return {
        folder / "activate.d" / name: _render(shell, first, env, conda.root_variable),
        folder / "deactivate.d" / name: _render(shell, last, {}, conda.root_variable),
        **{conda.records / each: _render(shell, each, env, conda.root_variable) for each in shell.templates[1:]},
    }


def remove_activation(venv: Venv) -> None:
    if isinstance(venv, CondaEnvironment):
        for path in (each for shell in SHELLS for each in _conda_files(venv, shell, {})):
            path.unlink(missing_ok=True)
        for folder in ("etc/conda/activate.d", "etc/conda/deactivate.d", "etc/conda", "etc"):
            with contextlib.suppress(OSError):
                (venv.root / folder).rmdir()
        return
    for shell in SHELLS:
        for template in shell.templates:
            (venv.records / template).unlink(missing_ok=True)
        for patch in shell.patches:
            for script in venv.bin.glob(patch.script):
                write_by_rename(script, _read(script).replace(patch.text, ""))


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
