"""The environment to examine: a venv, a conda environment or any other Python."""

import importlib.util
import os
import shutil
from pathlib import Path

from tfsetup.environment.base import Environment, ForeignPython
from tfsetup.environment.venv import Venv, choose_venv, require_venv, venv_at
from tfsetup.install.guards import check_no_project_owns, check_not_own_venv
from tfsetup.model.errors import BadInput
from tfsetup.model.fixes import Command


def choose_target(folder: Path | None, python: str | None) -> Environment:
    """What was named, else the usual venv, else the active conda environment, else the Python on PATH."""
    if python is not None:
        return _of_interpreter(python)
    venv = choose_venv(folder)
    if venv.exists:
        return venv
    if folder is not None:
        if prefix := _of_prefix(venv.root):
            return prefix
    elif prefix := _of_prefix(Path(os.environ.get("CONDA_PREFIX") or venv.root)):
        return prefix
    elif on_path := shutil.which("python") or shutil.which("python3"):
        target = _of_interpreter(on_path)
        # tfsetup's own venv is no place to send an install, but the user's TensorFlow may be beside it.
        if not (isinstance(target, Venv) and target.runs_tfsetup) or importlib.util.find_spec("tensorflow"):
            return target
    raise BadInput(
        "not-a-venv", f"there is no Python environment at {venv.root}", "Name one with --venv DIR or --python PATH."
    )


def choose_venv_to_repair(folder: Path | None, python: str | None) -> Venv:
    target = choose_target(folder, python)
    if not isinstance(target, Venv):
        raise BadInput(
            "not-a-venv",
            f"--fix repairs only venvs, and {target.python} is not in one",
            [
                Command(
                    "For the faults, and the pip commands that cure them", ("doctor", "--python", str(target.python))
                ),
                Command("Or make a venv that works", ("install", "--venv", ".venv")),
            ],
        )
    if folder is None and python is None:
        target = choose_venv(None)  # not one that was only found on PATH, which may be tfsetup's own
        require_venv(target)
        check_not_own_venv(target)
        if not target.manifest_file.exists():
            check_no_project_owns(target)
    return target


def _of_prefix(root: Path) -> Environment | None:
    interpreters = (root / name for name in ("bin/python", "bin/python3", "python.exe"))
    return next((ForeignPython(root, each) for each in interpreters if os.path.isfile(each)), None)


def _of_interpreter(name: str) -> Environment:
    # Links stay as they are: a venv's python is a link to an interpreter that knows nothing of the venv.
    path = Path(os.path.abspath(shutil.which(name) or os.path.expanduser(name)))
    if os.path.isdir(path):
        return choose_target(path, None)
    if venv_at(path.parent.parent).exists and os.path.lexists(path):
        return choose_venv(path.parent.parent)
    if not os.path.isfile(path):
        raise BadInput("no-such-python", f"there is no Python at {path}", "Give the interpreter's path after --python.")
    return ForeignPython(path.parent.parent if path.parent.name == "bin" else path.parent, path)
