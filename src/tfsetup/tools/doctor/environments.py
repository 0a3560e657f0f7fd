"""Finds the environment to examine, and reads its packages' metadata without importing them."""

import functools
import importlib.util
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfsetup.environment.base import Environment, ForeignPython
from tfsetup.environment.state import stack_packages
from tfsetup.environment.venv import Venv, choose_venv, require_venv, venv_at
from tfsetup.install.guards import check_not_own_venv
from tfsetup.model.errors import BadInput, Command
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.packages.installed import Package, read_packages
from tfsetup.system.process import run

_SECONDS_TO_START = 60
_MARK = "@inventory "
# Any Python can run this, however old.
_DESCRIBE = f"import json, sys; print('\\n{_MARK}' + json.dumps([sys.version_info[:3], sys.prefix, sys.path]))"
_MAIN_FILE = "tensorflow/__init__.py"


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
        # tfsetup's own venv is examined only if the user has installed TensorFlow in it.
        if not (isinstance(target, Venv) and target.runs_tfsetup) or importlib.util.find_spec("tensorflow"):
            return target
    raise BadInput(
        "not-a-venv", f"there is no Python environment at {venv.root}", "Name one with --venv DIR or --python PATH."
    )


def choose_venv_to_repair(folder: Path | None, python: str | None) -> Venv:
    target = choose_target(folder, python)
    if not isinstance(target, Venv):
        examine = Command(
            "For the faults, and the pip commands that cure them", ("doctor", "--python", str(target.python))
        )
        make_venv = Command("Or make a venv that works", ("install", "--venv", ".venv"))
        message = f"--fix repairs only venvs, and {target.python} is not in one"
        raise BadInput("not-a-venv", message, [examine, make_venv])
    if folder is None and python is None:
        target = choose_venv(None)  # not one that was only found on PATH, which may be tfsetup's own
        require_venv(target)
        check_not_own_venv(target)
    return target


def _of_prefix(root: Path) -> Environment | None:
    interpreters = (root / name for name in ("bin/python", "bin/python3", "python.exe"))
    return next((ForeignPython(root, python) for python in interpreters if os.path.isfile(python)), None)


def _of_interpreter(name: str) -> Environment:
    # Links are not resolved: a venv's python is a link to an interpreter that knows nothing of the venv.
    path = Path(os.path.abspath(shutil.which(name) or os.path.expanduser(name)))
    if os.path.isdir(path):
        return choose_target(path, None)
    if venv_at(path.parent.parent).exists and os.path.lexists(path):
        return choose_venv(path.parent.parent)
    if not os.path.isfile(path):
        raise BadInput("no-such-python", f"there is no Python at {path}", "Give the interpreter's path after --python.")
    return ForeignPython(path.parent.parent if path.parent.name == "bin" else path.parent, path)


class PythonDoesNotStart(Exception):
    pass


@dataclass(frozen=True)
class Inventory:
    python: str  # as in "3.11.7"
    prefix: Path
    search_path: tuple[Path, ...]
    packages: tuple[Package, ...]  # in the order in which Python finds them
    stack: tuple[Package, ...] = ()  # the venv's private CUDA stack
    build_names: frozenset[str] = TENSORFLOW_BUILDS

    @functools.cached_property
    def by_name(self) -> dict[str, Package]:
        """Of several packages with one name, this has the one that TensorFlow would use."""
        return {package.name: package for package in reversed((*self.stack, *self.packages))}

    def get(self, name: str) -> Package | None:
        return self.by_name.get(name)

    @functools.cached_property
    def tensorflow_builds(self) -> tuple[Package, ...]:
        """The owners of the tensorflow/ folder that is imported. A shim that only requires a build is not one."""
        named = [package for package in self.packages if package.name in self.build_names]
        owners = [package for package in named if _MAIN_FILE in package.files] or named[:1]
        return tuple(package for package in owners if package.folder == owners[0].folder)

    @property
    def tensorflow(self) -> Package | None:
        return min(self.tensorflow_builds, key=lambda build: (build.name != "tensorflow", build.name), default=None)

    @property
    def nvidia_wheels(self) -> tuple[Package, ...]:
        """TensorFlow's CUDA wheels. With a private stack, those in site-packages belong to other packages."""
        return self.stack or tuple(package for package in self.packages if package.name.startswith("nvidia-"))


def take_inventory(target: Environment, env: Mapping[str, str]) -> Inventory:
    # In an empty folder, so that no file of the user's is imported in place of the standard library's.
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as empty:
        done = run([target.python, "-B", "-c", _DESCRIBE], timeout=_SECONDS_TO_START, env=env, cwd=Path(empty))
    answer = next((line for line in done.stdout.splitlines() if line.startswith(_MARK)), None)
    if answer is None:
        last_words = "".join(f": {line}" for line in done.stderr.strip().splitlines()[-1:])
        ending = "is not a Python interpreter" if done.ok else done.ending
        raise PythonDoesNotStart(f"{target.python} {ending}{last_words}")
    version, prefix, search_path = json.loads(answer.removeprefix(_MARK))
    folders = tuple(dict.fromkeys(Path(os.path.realpath(folder)) for folder in search_path if os.path.isdir(folder)))
    packages = tuple(package for folder in folders for package in read_packages(folder) if package.is_valid)
    stack = tuple(package for package in stack_packages(target).values() if package.is_valid)
    return Inventory(".".join(map(str, version)), Path(prefix), folders, packages, stack)
