"""Finds the installed Pythons that could hold TensorFlow, and asks one what it is."""

import functools
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
from uv import find_uv_bin

from tfsetup.detect.host import host_platform
from tfsetup.detect.sysfs import entries, read_text
from tfsetup.model.errors import BadInput
from tfsetup.packages.indexes import is_on
from tfsetup.system import process
from tfsetup.system.process import run

_SECONDS_TO_LIST = 60
_SEARCH_PATH = "UV_PYTHON_SEARCH_PATH"
_PROJECT_VARIABLES = ("VIRTUAL_ENV", "UV_CONFIG_FILE", "UV_PROJECT", "UV_PYTHON", "UV_WORKING_DIR")
_SECONDS_TO_ANSWER = 30
_DESCRIBE = (
    "import platform, sys, sysconfig; print(platform.python_implementation(), '%d.%d.%d' % sys.version_info[:3],"
    " sys.maxsize > 2**32 and not sysconfig.get_config_var('Py_GIL_DISABLED'))"
)


@dataclass(frozen=True)
class Interpreter:
    version: str  # as in "3.11.7"
    path: Path


class _Listed(msgspec.Struct):
    path: str
    version_parts: dict[str, int]
    implementation: str
    variant: str
    arch: str

    @property
    def numbers(self) -> list[int]:
        return [self.version_parts[part] for part in ("major", "minor", "patch")]


@functools.cache
def find_pythons() -> tuple[Interpreter, ...]:
    """CPython with the GIL for this architecture. First comes the one that `python3` starts."""
    chosen = os.environ.get(_SEARCH_PATH)
    on_path, unselected = _default_folders() if chosen is None else (_split(chosen), [])
    last_resort = [Path(sys.executable).parent] if chosen is None else []
    folders = list(dict.fromkeys(map(_outside_venv, (*on_path, *unselected, *last_resort))))
    named = {folder: python for folder in unselected if folder not in on_path and (python := _named_by(folder))}
    listed = [*_ask_uv([folder for folder in folders if folder not in named]), *named.values()]
    arch = re.compile(f"{re.escape(host_platform()[1])}(_v[0-9])?")

    def preference(python: _Listed) -> tuple[object, ...]:
        path = Path(python.path)
        place = folders.index(path.parent) if path.parent in folders else len(folders)
        return place, path.name.removesuffix(".exe") not in ("python3", "python"), [-part for part in python.numbers]

    by_file: dict[str, Interpreter] = {}
    for python in sorted(listed, key=preference):
        if python.implementation == "cpython" and python.variant == "default" and arch.fullmatch(python.arch):
            version = ".".join(map(str, python.numbers))
            by_file.setdefault(os.path.realpath(python.path), Interpreter(version, Path(python.path)))
    return tuple(by_file.values())


def _ask_uv(folders: list[Path]) -> list[_Listed]:
    env = {name: value for name, value in os.environ.items() if name not in _PROJECT_VARIABLES}
    env[_SEARCH_PATH] = os.pathsep.join(map(str, folders))
    command = [find_uv_bin(), "python", "list", "--only-installed", "--output-format=json", "--no-config", "--offline"]
    top = Path(Path(sys.executable).anchor)  # uv prints paths relative to its working folder
    done = run(command, timeout=_SECONDS_TO_LIST, env=env, cwd=top)
    if not done.ok and not done.timed_out:
        done = run([*command, "--no-cache"], timeout=_SECONDS_TO_LIST, env=env, cwd=top)
    listed = msgspec.json.decode(done.stdout, type=list[_Listed]) if done.ok else []
    return [msgspec.structs.replace(python, path=str(top / python.path)) for python in listed]


def _split(search_path: str) -> list[Path]:
    return [Path(os.path.abspath(folder)) for folder in search_path.split(os.pathsep) if folder]


def _default_folders() -> tuple[list[Path], list[Path]]:
    """Returns PATH with each version manager's slow shims replaced by their targets, and its other versions."""
    on_path: list[Path] = []
    unselected: list[Path] = []
    for folder in _split(os.environ.get("PATH", "")):
        if folder.name != "shims":
            on_path.append(folder)
            continue
        versions = entries(folder.parent / "versions") or entries(folder.parent / "installs/python")  # asdf, mise
        versions.sort(key=lambda version: [int(part) for part in re.findall("[0-9]+", version.name)], reverse=True)
        for name in _selected_in_pyenv(folder.parent):
            on_path += [_bin_of(prefix) for prefix in versions if f"{prefix.name}.".startswith(f"{name}.")][:1]
        unselected += map(_bin_of, versions)
    return on_path, unselected


def _named_by(folder: Path) -> _Listed | None:
    """The Python in a version manager's 3.12.1/bin. With an empty cache, uv would start each three times to ask.

    This is only for Linux. On other systems, such a folder may hold a build for another architecture.
    """
    os_name, arch = host_platform()
    version = re.fullmatch(r"(?P<major>3)\.(?P<minor>[0-9]+)\.(?P<patch>[0-9]+)", folder.parent.name)
    if os_name != "linux" or not version or _outside_venv(folder) != folder:
        return None
    python = folder / f"python3.{version['minor']}"
    parts = {part: int(number) for part, number in version.groupdict().items()}
    return _Listed(str(python), parts, "cpython", "default", arch) if os.access(python, os.X_OK) else None


def _selected_in_pyenv(pyenv_root: Path) -> list[str]:
    if named := os.environ.get("PYENV_VERSION"):
        return named.split(":")
    here = Path(os.path.abspath(os.environ.get("PYENV_DIR") or _working_folder()))
    files = [*(folder / ".python-version" for folder in (here, *here.parents)), pyenv_root / "version"]
    return next((read_text(file).split() for file in files if os.path.isfile(file)), [])


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted
        return os.sep


def _bin_of(prefix: Path) -> Path:
    return prefix if os.name == "nt" else prefix / "bin"


def _outside_venv(folder: Path) -> Path:
    """The base interpreter's folder in place of a venv's, since a venv may be deleted at any time."""
    home = re.search(r"(?m)^home\s*=\s*(.*\S)", read_text(folder.parent / "pyvenv.cfg"))
    return Path(home[1]) if home else folder


@functools.cache
def version_at(path: str) -> str:
    finished = process.run([path, "-I", "-S", "-B", "-c", _DESCRIBE], timeout=_SECONDS_TO_ANSWER)
    fix = "Give a version such as --python 3.12, or the path of a 64-bit CPython."
    match = re.fullmatch(r"(\w+) ([0-9.]+) (True|False)\s*", finished.stdout)
    if not match:
        said = "".join(finished.stderr.strip().splitlines()[:1])
        raise BadInput("bad-python", f"{path} does not run as Python 3\n{said}".strip(), fix)
    if match[1] != "CPython" or match[3] != "True":
        raise BadInput("bad-python", f"TensorFlow needs a 64-bit CPython with the GIL, and {path} is not one", fix)
    return match[2]


def version_named(python: str) -> str:
    """`python` is a version or an interpreter's path."""
    return version_at(python) if os.path.isabs(python) else python


def home_of(path: str) -> str:
    """The folder of the interpreter that `path` really starts."""
    code = "import os, sys; print(os.path.dirname(getattr(sys, '_base_executable', sys.executable)))"
    return process.run([path, "-I", "-B", "-c", code], timeout=_SECONDS_TO_ANSWER).stdout.strip()


def is_version(full: str, wanted: str) -> bool:
    return f"{full}.".startswith(f"{wanted}.")


def find_installed(version: str) -> Path | None:
    return next((python.path for python in find_pythons() if is_version(python.version, version)), None)


def downloads_allowed() -> bool:
    policy = os.environ.get("UV_PYTHON_DOWNLOADS", "auto").lower()
    return (policy.startswith("auto") or is_on(policy)) and not is_on(os.environ.get("UV_OFFLINE"))
