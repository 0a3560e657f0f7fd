"""What the files of a uv or Poetry project say. Each is read when it is first needed."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfsetup.environment.managed import ManagedProject
from tfsetup.environment.project_venvs import FILE_NAME
from tfsetup.model.errors import BadInput, RetryWith
from tfsetup.model.requirement import TENSORFLOW_BUILDS, applies, name_of, parse_named
from tfsetup.request.formats.pyproject import Declarations, read_declarations
from tfsetup.request.formats.tool_locks import LockedPackage, read_tool_lock
from tfsetup.system.files import read_user_text

PIN_FILE = ".python-version"
ALL_MEMBERS = "all-packages"  # among the extras, it stands for every member of a uv workspace


@dataclass(frozen=True)
class ManagedFiles:
    project: ManagedProject
    extras: tuple[str, ...] = ()  # the extras and groups to sync

    @cached_property
    def declared(self) -> Declarations:
        return read_declarations(self.project.folder / FILE_NAME)

    @cached_property
    def packages(self) -> list[LockedPackage]:
        project = self.project
        if not project.lock_file.exists():
            message = f"{project.folder} has no {project.lock_file.name} yet, so its TensorFlow release is not known"
            raise BadInput("lock-stale", message, project.command("Lock it", "lock"))
        return read_tool_lock(project, self.selection, self.declared.optional_groups.difference(self.extras))

    @property
    def selection(self) -> list[str]:
        """The options of the tool's sync for the extras and groups."""
        return [self._option_for(extra) for extra in self.extras]

    def _option_for(self, extra: str) -> str:
        declared, is_uv = self.declared, self.project.tool == "uv"
        if extra in declared.optional:
            for_extra, for_group = ("--extra", "--group") if is_uv else ("--extras", "--with")
            return f"{for_extra if extra in declared.extras else for_group}={extra}"
        if extra == ALL_MEMBERS and is_uv:
            return "--all-packages"
        known = ", ".join(sorted(declared.optional)) or "none"
        forget = RetryWith("Go on without it", ("--reset-options",), without=("--extra",))
        raise BadInput("usage", f"the project has no extra or group {extra}\nIt has: {known}.", forget)

    @cached_property
    def python_pin(self) -> str | None:
        return pinned_python(self.project.folder) or pinned_python(self.project.root)

    @property
    def extras_with_tensorflow(self) -> list[str]:
        optional = self.declared.optional
        names = [name for name in optional if not TENSORFLOW_BUILDS.isdisjoint(map(name_of, optional[name]))]
        is_in_a_member = self.declared.is_workspace and any(each.name in TENSORFLOW_BUILDS for each in self.packages)
        return names or ([ALL_MEMBERS] if is_in_a_member else [])

    def synced(self, platform: str, python: str) -> list[LockedPackage]:
        return [package for package in self.packages if package.is_synced(platform, python, self.extras)]

    def declaration_of(self, name: str, platform: str, python: str) -> tuple[str | None, Requirement] | None:
        """The project's own line for a package, with its extra or group."""
        optional = self.declared.optional
        sections = [(None, self.declared.lines), *sorted(optional.items(), key=lambda each: each[0] not in self.extras)]
        for section, lines in sections:
            for requirement in filter(None, map(parse_named, lines)):
                if requirement.name == canonicalize_name(name) and applies(requirement, platform, python):
                    return section, requirement
        return None


def pinned_python(folder: Path) -> str | None:
    """The version in .python-version. pyenv allows other names there too, which uv passes over."""
    text = read_user_text(folder / PIN_FILE, "file") if os.path.isfile(folder / PIN_FILE) else ""
    pin = re.search(r"(?m)^\s*(?:c?python[-@]?)?(3\.[0-9]{1,2}(\.[0-9]{1,3})?)\b", text)
    return pin[1] if pin else None
