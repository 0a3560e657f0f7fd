"""The packages in a folder, read from their files without running any Python."""

import base64
import contextlib
import csv
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfsetup.model.requirement import KERAS_BUILDS, TENSORFLOW_BUILDS, applies, parse_named

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_UNREADABLE = (OSError, UnicodeError, AttributeError, TypeError)  # raised for damaged metadata, by Python version
# Slim images delete these on purpose.
NOT_NEEDED_TO_RUN = re.compile(r"/(include|tests?)/|^\.")
# Several NVIDIA wheels own the same empty files, so removing one of these wheels deletes them.
_SHARED_BY_NVIDIA = re.compile(r"nvidia/.*__init__\.py")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    info: Path  # its .dist-info or .egg-info
    conda_name: str | None = None  # the conda package that owns it. tfsetup never changes such a package

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def folder(self) -> Path:
        """Its site-packages."""
        return self.info.parent

    @property
    def parsed_version(self) -> Version:
        """Raises InvalidVersion unless it `is_valid`."""
        return Version(self.version)

    @property
    def is_valid(self) -> bool:
        """Whether Python's own tools can see it."""
        try:
            return bool(self.parsed_version and self._field("Name"))
        except InvalidVersion:
            return False

    @property
    def from_conda(self) -> bool:
        return bool(self.conda_name) or self._read("INSTALLER").strip() == "conda"

    def _read(self, name: str) -> str:
        try:
            return (self.info / name).read_text("utf-8", "replace")
        except OSError:
            return ""

    @functools.cached_property
    def _distribution(self) -> "Distribution":
        from importlib.metadata import Distribution  # slow to import, and a run that changes nothing needs none

        return Distribution.at(self.info)

    def _field(self, name: str) -> list[str]:
        with contextlib.suppress(*_UNREADABLE):
            return self._distribution.metadata.get_all(name) or []
        return []

    @functools.cached_property
    def extras(self) -> list[str]:
        return self._field("Provides-Extra")

    @functools.cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        """For every platform and extra."""
        with contextlib.suppress(*_UNREADABLE):
            return tuple(filter(None, map(parse_named, self._distribution.requires or ())))
        return ()

    def requires(self, platform: str, python: str, extra: str = "") -> list[Requirement]:
        return [need for need in self.requirements if applies(need, platform, python, extra)]

    @functools.cached_property
    def _origin(self) -> dict[str, Any]:
        try:
            origin = json.loads(self._read("direct_url.json"))
        except ValueError:
            return {}
        return origin if isinstance(origin, dict) else {}

    @property
    def url(self) -> str | None:
        """Where it came from, unless that was an index."""
        return None if self.conda_name else self._origin.get("url")  # conda leaves its build folder there

    @property
    def editable(self) -> bool:
        return bool(self._origin.get("dir_info", {}).get("editable"))

    @property
    def requirement(self) -> str:
        """The requirement that installs it again, for another Python."""
        inside = f"#subdirectory={folder}" if (folder := self._origin.get("subdirectory")) else ""
        if self.editable:
            return f"-e {self.url}{inside}"
        if vcs := self._origin.get("vcs_info"):
            return f"{self.name} @ {vcs['vcs']}+{self.url}@{vcs['commit_id']}{inside}"
        return f"{self.name} @ {self.url}{inside}" if self.url else self.name

    @functools.cached_property
    def files(self) -> dict[str, tuple[str, str]]:
        """Each recorded path, from site-packages, with its hash and size where those are known."""
        if self.info.suffix == ".egg-info":
            lines = self._read("installed-files.txt").splitlines()
            return {os.path.normpath(os.path.join(self.info.name, line)): ("", "") for line in lines}
        with contextlib.suppress(csv.Error):
            rows = csv.reader(self._read("RECORD").splitlines())
            return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}
        return {}

    @property
    def top_folders(self) -> set[str]:
        """The folders of site-packages in which it has files."""
        if self.info.suffix == ".egg-info":
            return {self.info.name, *self._read("top_level.txt").split()}
        return {self.info.name, *re.findall(r'(?m)^"?([^./\n][^/\n]*)/', self._read("RECORD"))}

    def files_outside(self) -> dict[str, int | None]:
        """Its scripts and data files, from site-packages, with their sizes where those are known."""
        if self.info.suffix == ".egg-info":
            return {path: None for path in self.files if path.startswith("..")}
        rows = csv.reader(re.findall(r'(?m)^"?\.\..*', self._read("RECORD")))
        return {row[0]: int(row[2]) if row[2].isdigit() else None for row in rows if len(row) == 3}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies this build. Scripts and metadata are left out, since each installer writes them differently."""
        not_own = ("..", self.info.name)
        own = sorted(
            f"{path},{digest}"
            for path, (digest, _) in self.files.items()
            if not path.startswith(not_own) and not path.endswith(".pyc")
        )
        return hashlib.sha256("\n".join([self.version, *own]).encode()).hexdigest()[:16]

    def path_of(self, recorded: str) -> str:
        """Resolves ".." in the text, because lib/ may be a link to another disk."""
        path = self._prefix + recorded
        return os.path.normpath(path) if recorded.startswith("..") else path

    @functools.cached_property
    def _prefix(self) -> str:
        return f"{self.folder}{os.sep}"

    @functools.cached_property
    def short_files(self) -> dict[str, int | None]:
        """The files that are smaller than recorded, with their sizes. A missing file has None."""
        found: dict[str, int | None] = {}
        for path, (_, recorded) in self.files.items() if self.info.suffix == ".dist-info" else ():
            if path.endswith((".pyc", "/")):
                continue
            try:
                size = os.stat(self.path_of(path)).st_size
            except (FileNotFoundError, NotADirectoryError):
                found[path] = None
            else:
                # A script's first line holds the venv's path, so its size can differ.
                if recorded.isdigit() and size < int(recorded) and not path.startswith(".."):
                    found[path] = size
        return found


def record_hash(content: bytes) -> str:
    return record_digest(hashlib.sha256(content).digest())


def record_digest(sha256: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(sha256).rstrip(b"=").decode()


def read_packages(folder: Path) -> list[Package]:
    """A package's name and version are those in the name of its metadata."""
    packages = []
    for info in sorted([*folder.glob("*.egg-info"), *folder.glob("*.dist-info")]):
        if info.name.startswith("~"):  # pip leaves "~ame" behind when it is interrupted
            continue
        stem = re.sub(r"-py[0-9].*", "", info.stem) if info.suffix == ".egg-info" else info.stem
        name, _, version = stem.rpartition("-")
        if not name:  # as `setup.py develop` writes it
            name, version = stem, "".join(Package(stem, "", info)._field("Version")[:1])
        packages.append(Package(canonicalize_name(name), version, info))
    return packages


def by_name(packages: Iterable[Package]) -> dict[str, Package]:
    """conda and pip can overwrite a package and leave its old metadata. Python imports the later one."""
    found: dict[str, Package] = {}
    for package in packages:
        other = found.get(package.name)
        found[package.name] = max(other, package, key=_install_order) if other else package
    return found


def _install_order(package: Package) -> tuple[bool, int]:
    return bool(package.conda_name), package.info.stat().st_mtime_ns


def versions_of(packages: Mapping[str, Package]) -> dict[str, str]:
    return {name: package.version for name, package in packages.items()}


def closure(roots: Iterable[Requirement], packages: Mapping[str, Package], platform: str, python: str) -> set[str]:
    """The installed packages that `roots` name, with all their dependencies."""
    seen: set[tuple[str, str]] = set()
    waiting = list(roots)
    while waiting:
        requirement = waiting.pop()
        for extra in ("", *requirement.extras):
            if requirement.name in packages and (requirement.name, extra) not in seen:
                seen.add((requirement.name, extra))
                waiting += packages[requirement.name].requires(platform, python, extra)
    return {name for name, _ in seen}


def damaged_files(package: Package, neighbours: Iterable[Package]) -> list[str]:
    """`neighbours` are in the same folder. One of them may have written its own file over this package's."""
    if package.conda_name:  # conda moves and drops files after RECORD is written
        return []
    short = {path: size for path, size in package.short_files.items() if not _SHARED_BY_NVIDIA.fullmatch(path)}
    if package.name not in TENSORFLOW_BUILDS | KERAS_BUILDS and not package.name.startswith(("tf-keras", "nvidia-")):
        short = {path: size for path, size in short.items() if not NOT_NEEDED_TO_RUN.search(path)}
    for other in neighbours if short else ():
        short = {path: size for path, size in short.items() if other.files.get(path, ("", ""))[1] != str(size)}
    return sorted(short)
