"""uv.lock and poetry.lock: the packages that a sync would install."""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from tfsetup.environment.managed import ManagedProject
from tfsetup.model.errors import BadInput
from tfsetup.model.redact import redact
from tfsetup.model.requirement import allows_python, holds_on, is_marker, logical_lines, parse_named
from tfsetup.packages.uv_failures import UvFailure
from tfsetup.request.formats.declared import convert
from tfsetup.request.formats.poetry import as_specifier
from tfsetup.system import process
from tfsetup.system.files import parse_toml

_SECONDS_TO_EXPORT = 120
_RESTORE = "Restore it from version control."
_FOR_ONE_PYTHON = re.compile(r"-cp3([0-9]+)-cp3")


class _File(msgspec.Struct):
    file: str = ""  # Poetry's
    url: str = ""
    path: str = ""


class _Package(msgspec.Struct, rename="kebab"):
    name: str
    version: str = "0"  # uv has none for a project whose version is dynamic
    source: dict[str, Any] = {}
    wheels: list[_File] = []
    # The rest is Poetry's.
    files: list[_File] = []
    groups: tuple[str, ...] = ("main",)
    markers: str | dict[str, str] = ""
    optional: bool = False
    python_versions: str = "*"


class _Metadata(msgspec.Struct):
    files: dict[str, list[_File]] = {}  # where Poetry listed them before 1.3


class _Lock(msgspec.Struct):
    package: list[_Package] = []
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    markers: tuple[str, ...]  # a sync installs it where one of these holds
    python_range: str
    wheel_pythons: frozenset[str]  # empty if any Python will do
    source: dict[str, Any]  # in the lock's own keys

    @property
    def is_from_index(self) -> bool:
        return not self.source or "registry" in self.source or self.source.get("type") == "legacy"

    @property
    def is_from_git(self) -> bool:
        return "git" in self.source or self.source.get("type") == "git"

    @property
    def places(self) -> list[str]:
        """Its paths or URLs, and revisions."""
        return list(map(str, self.source.values()))

    def is_synced(self, platform: str, python: str, extras: Collection[str]) -> bool:
        holds = any(holds_on(marker, platform, python, extra) for marker in self.markers for extra in extras or [""])
        return holds and allows_python(self.python_range, python)

    def lacks_wheel_for(self, python: str) -> bool:
        return bool(self.wheel_pythons) and python not in self.wheel_pythons


def read_tool_lock(
    project: ManagedProject, selection: Collection[str], left_out: Collection[str]
) -> list[LockedPackage]:
    """`selection` has the tool's options for extras and groups. Poetry installs all groups but those `left_out`."""
    path = project.lock_file
    lock = convert(parse_toml(path, "lock", _RESTORE), _Lock, path)
    exported = _exported_by_uv(project, selection) if project.tool == "uv" else None
    packages = []
    for package in lock.package:
        name = canonicalize_name(package.name)
        markers = _poetry_markers(package, selection, left_out) if exported is None else _uv_markers(package, exported)
        files = [*package.wheels, *package.files, *lock.metadata.files.get(package.name, ())]
        pythons = _wheel_pythons(file.file or file.url or file.path for file in files)
        markers = tuple(filter(is_marker, markers))
        packages.append(LockedPackage(name, package.version, markers, _python_range(package), pythons, package.source))
    return packages


def _exported_by_uv(project: ManagedProject, selection: Collection[str]) -> list[str]:
    """uv's lock is a graph, and only uv knows all the rules for walking it."""
    command = [project.program, "export", "--frozen", "--offline", "--no-hashes", *selection]
    env = project.environment({"UV_LOCKED": "0"})
    finished = process.run(command, cwd=project.folder, env=env, timeout=_SECONDS_TO_EXPORT)
    if not finished.ok:
        message = f"uv cannot read {project.lock_file}\n{redact(finished.stderr.strip())}"
        if UvFailure(finished).has_unreadable_lock:
            raise BadInput("malformed-file", message, f"{_RESTORE} If a newer uv wrote it, update uv.")
        raise BadInput("lock-stale", message, project.command("Lock the project again", "lock"))
    return [line for _, line in logical_lines(finished.stdout)]


def _uv_markers(package: _Package, exported: list[str]) -> tuple[str, ...]:
    folders = [package.source[key] for key in ("editable", "directory", "path") if key in package.source]

    def is_its_line(line: str) -> bool:
        if requirement := parse_named(line) if line.startswith(package.name) else None:
            return requirement.name == package.name and line.split()[0] in (package.name, pin)
        return any(line.removeprefix("-e ").partition(" ;")[0].removeprefix("./") == folder for folder in folders)

    pin = f"{package.name}=={package.version}"
    return tuple(line.partition(" ; ")[2] for line in exported if is_its_line(line))


def _poetry_markers(package: _Package, selection: Collection[str], left_out: Collection[str]) -> tuple[str, ...]:
    if package.optional and not any(option.startswith("--extras") for option in selection):
        return ()
    markers = package.markers
    groups = (group for group in package.groups if canonicalize_name(group) not in left_out)
    return tuple(markers if isinstance(markers, str) else markers.get(group, "") for group in groups)


def _python_range(package: _Package) -> str:
    """Before Poetry 2 a lock had no markers, and only this tells two versions of a package apart."""
    with contextlib.suppress(ValueError):
        python_range = as_specifier(package.python_versions)
        allows_python(python_range, "3.0")
        return python_range
    return ""


def _wheel_pythons(files: Iterable[str]) -> frozenset[str]:
    matches = [_FOR_ONE_PYTHON.search(file) for file in files if file.endswith(".whl") and "-pp3" not in file]
    return frozenset(f"3.{match[1]}" for match in matches if match and all(matches))
