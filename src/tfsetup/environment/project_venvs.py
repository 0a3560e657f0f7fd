"""Finds the project that a folder is in, and where uv or Poetry keeps its venv."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfsetup.system import process
from tfsetup.system.files import read_input

FILE_NAME = "pyproject.toml"
_SIGNS_OF_A_PROJECT = (FILE_NAME, "requirements.txt", "setup.py", "Pipfile", "environment.yml", ".git")
_TOOLS = {"uv.lock": "uv", "poetry.lock": "poetry"}
_SECONDS_FOR_POETRY = 60


def is_project_folder(folder: Path) -> bool:
    """Never the home folder or a file system's root, whatever lies there."""
    return not is_home_or_root(folder) and any(os.path.lexists(folder / name) for name in _SIGNS_OF_A_PROJECT)


def is_home_or_root(folder: Path) -> bool:
    return folder in (Path(os.path.realpath(os.path.expanduser("~"))), folder.parent)


def find_project_file(start: Path | None = None) -> Path | None:
    """The nearest pyproject.toml, if it may have [tool.tfsetup]. A repository or a venv ends the search."""
    with contextlib.suppress(OSError):
        start = start or Path.cwd()
        for folder in (start, *start.parents):
            if os.path.isfile(file := folder / FILE_NAME):
                # A file that this user may not read is taken to have no such table.
                content = read_input(file, "project file") if os.access(file, os.R_OK) else b""
                return file if b"tfsetup" in content.replace(b"\0", b"") else None
            if os.path.lexists(folder / ".git") or os.path.lexists(folder / ".venv"):
                break
    return None


@dataclass(frozen=True)
class ManagedProject:
    lock_file: Path

    @property
    def tool(self) -> str:
        return _TOOLS[self.lock_file.name]

    def find_venv(self) -> Path:
        """Where uv or Poetry keeps the project's venv. If there is none yet, the default place."""
        folder = self.lock_file.parent
        if self.tool == "uv":
            return folder / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        if (folder / ".venv/pyvenv.cfg").is_file():
            return folder / ".venv"
        # Poetry would name the active venv, which may be tfsetup's own.
        env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        asked = process.run(["poetry", "env", "info", "--path"], cwd=folder, env=env, timeout=_SECONDS_FOR_POETRY)
        return folder / (asked.stdout.strip() if asked.ok else ".venv")


def find_managed_project(folders: Iterable[Path]) -> ManagedProject | None:
    """The project in the first of these folders that has a lock file of uv or Poetry."""
    lock_files = (folder / name for folder in folders for name in _TOOLS)
    return next((ManagedProject(path) for path in lock_files if os.path.isfile(path)), None)
