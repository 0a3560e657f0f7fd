"""Checks what is not a package: the venv's location, the working folder, Keras' settings and tfsetup's hook."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from tfsetup.environment.displacement import lost_python, moved_from
from tfsetup.environment.venv import Venv
from tfsetup.model.errors import BadInput
from tfsetup.model.findings import finding
from tfsetup.model.report import Finding
from tfsetup.system.files import read_user_text
from tfsetup.system.quoting import command_line
from tfsetup.tools.doctor.context import Context

_IMPORTED_NAMES = ("tensorflow", "keras", "numpy")
_HOOK_FILES = ("tfsetup.pth", "_tfsetup_startup.py")


def check_place(venv: Venv) -> Iterator[Finding]:
    if gone := lost_python(venv):
        yield finding("base-python-gone", f"{venv.python} needs {gone}, which is not there.")
    if old := moved_from(venv):
        yield finding("venv-moved", f"The venv is in {venv.root}, and its scripts name {old}.")


def check_local_files(context: Context) -> Iterator[Finding]:
    folders = context.folders_on("PYTHONPATH")
    with contextlib.suppress(OSError):  # the working folder may have been deleted
        folders.insert(0, os.getcwd())
    installed_in = {
        package.folder for package in context.inventory.packages if package.name.startswith(_IMPORTED_NAMES)
    }
    for folder in map(Path, map(os.path.realpath, folders)):
        for name in _IMPORTED_NAMES if folder not in installed_in else ():
            module, package = folder / f"{name}.py", folder / name
            own = module if os.path.isfile(module) else package if os.path.isfile(package / "__init__.py") else None
            if own:
                move = "move" if os.name == "nt" else "mv"
                fix = f"Rename it: {command_line([move, own, own.with_name(f'my_{own.name}')])}"
                yield finding("local-file-shadows-tensorflow", f"`import {name}` here finds {own}.", fix=fix)


def check_keras_settings(context: Context) -> Iterator[Finding]:
    keras = context.inventory.get("keras")
    if keras is None or keras.parsed_version.major < 3:
        return
    if (legacy := context.setting("TF_USE_LEGACY_KERAS")) in ("1", "true", "True"):
        if context.inventory.get("tf-keras") is None:
            yield finding("keras-3-needs-tf-keras", f"TF_USE_LEGACY_KERAS={legacy}, and tf-keras is not installed.")
        return
    source, backend = _keras_backend(context)
    if backend != "tensorflow":
        missing = context.inventory.get(backend) is None
        seen = f"{source} selects {backend!r}{', which is not installed' if missing else ''}."
        yield finding("keras-backend-not-tensorflow", seen, severity="error" if missing else None)


def _keras_backend(context: Context) -> tuple[str, str]:
    if chosen := context.setting("KERAS_BACKEND"):
        return "KERAS_BACKEND", chosen
    settings = Path(os.path.expanduser(context.env.get("KERAS_HOME", "~/.keras")), "keras.json")
    with contextlib.suppress(BadInput, ValueError, TypeError, KeyError, RecursionError):
        return str(settings), str(json.loads(read_user_text(settings, "Keras settings"))["backend"])
    return "", "tensorflow"


def check_hook(context: Context) -> Iterator[Finding]:
    if context.manifest is None or not context.manifest.plan.env:
        return
    if not any(all((folder / name).exists() for name in _HOOK_FILES) for folder in context.inventory.search_path):
        yield finding("hooks-missing", f"The venv's site-packages lacks {' or '.join(_HOOK_FILES)}.")
