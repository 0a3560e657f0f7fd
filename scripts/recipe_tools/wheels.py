"""The wheels that the index offers, and which of them a platform and Python can install."""

import functools
import re
from dataclasses import dataclass

from packaging import tags
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from remotezip import RemoteZip

from recipe_tools import Unfit
from tfsetup.model.base import numbers
from tfsetup.model.machine import PLATFORMS
from tfsetup.packages.http import IndexSession
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.simple_api import Index

_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
# Old releases require these, which have no wheel. Each needs no other package, and builds without a compiler.
SOURCE_ONLY = {"clang": "5.0", "gast": "0.2.2", "termcolor": "1.1.0", "wrapt": "1.12.1"}


@dataclass(frozen=True)
class Wheel:
    version: Version
    tags: frozenset[tags.Tag]
    requires_python: str
    url: str
    size: int
    source_sha256: str = ""  # set where this stands for one of SOURCE_ONLY


@dataclass(frozen=True)
class Target:
    platform: str
    python: str
    floor: str = "999"  # the oldest glibc or macOS to be served

    def __str__(self) -> str:
        return f"{self.platform}, Python {self.python}"

    def floor_of(self, wheel: Wheel) -> str | None:
        """The oldest glibc or macOS on which `wheel` installs here: "0" for any, None if it does not install."""
        floors = [
            _floor_of_tag(tag.platform)
            for tag in wheel.tags
            if (tag.interpreter, tag.abi) in _interpreter_tags(self.python)
            and (tag.platform == "any" or re.fullmatch(PLATFORMS[self.platform].wheel_tags, tag.platform))
        ]
        floor = min(floors, key=numbers, default=None)
        if floor is None or numbers(floor) > numbers(self.floor):
            return None
        return floor if SpecifierSet(wheel.requires_python).contains(f"{self.python}.99") else None

    def find(self, name: str, version: str) -> Wheel | None:
        fitting = [(floor, wheel) for wheel in _wheels_at(name, version) if (floor := self.floor_of(wheel))]
        return min(fitting, key=lambda pair: (numbers(pair[0]), pair[1].size))[1] if fitting else None

    def wheel(self, name: str, version: str) -> Wheel:
        wheel = self.find(name, version)
        if wheel is None:
            raise Unfit(f"{name} {version} has no wheel for {self}")
        return wheel

    def versions(self, name: str) -> set[Version]:
        return {wheel.version for wheel in wheels_of(name) if self.floor_of(wheel)}

    def oldest_system(self, packages: dict[str, str]) -> str:
        return max((self.floor_of(self.wheel(*pin)) or "0" for pin in packages.items()), key=numbers)

    def download_bytes(self, packages: dict[str, str]) -> int:
        return sum(self.wheel(*pin).size for pin in packages.items())

    def needs(self, name: str, version: str, extra: str = "") -> list[Requirement]:
        """What this target's own wheel requires. TensorFlow's wheels of one release disagree on that."""
        markers = PLATFORMS[self.platform].marker_environment(self.python) | {"extra": extra}
        wheel = self.wheel(name, version)
        requirements = () if wheel.source_sha256 else _requirements_in(wheel.url)
        return [need for need in requirements if need.marker is None or need.marker.evaluate(markers)]


@functools.cache
def wheels_of(name: str) -> tuple[Wheel, ...]:
    """Every wheel of a final release that is not yanked. TensorFlow 2.5 depends on a nightly, so those count too."""
    wheels = []
    for file in Index(load_index_settings()).files_of(name):
        if name in SOURCE_ONLY and file.filename == f"{name}-{SOURCE_ONLY[name]}.tar.gz":
            pure = tags.parse_tag("py3-none-any")
            wheels.append(Wheel(Version(SOURCE_ONLY[name]), pure, "", file.url, file.size or 0, file.hashes["sha256"]))
        try:
            _, version, _, wheel_tags = parse_wheel_filename(file.filename)
        except InvalidWheelFilename:
            continue
        if file.size is None:
            raise Unfit("recipes hold download sizes, and this index gives none: use one with the JSON Simple API")
        if not file.yanked and (name.endswith("-nightly") or not version.is_prerelease):
            wheels.append(Wheel(version, wheel_tags, file.requires_python or "", file.url, file.size))
    return tuple(wheels)


@functools.cache
def _wheels_at(name: str, version: str) -> tuple[Wheel, ...]:
    wanted = Version(version)
    return tuple(wheel for wheel in wheels_of(name) if wheel.version == wanted)


@functools.cache
def _session() -> IndexSession:
    return IndexSession(load_index_settings(), seconds=60, retries=5)


@functools.cache
def _requirements_in(url: str) -> tuple[Requirement, ...]:
    with RemoteZip(url, session=_session(), timeout=60, initial_buffer_size=2**18) as archive:
        member = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        metadata, _ = parse_email(archive.read(member))
    return tuple(Requirement(line) for line in metadata.get("requires_dist", ()))


@functools.cache
def _interpreter_tags(python: str) -> frozenset[tuple[str, str]]:
    version, cpython = numbers(python), "cp" + python.replace(".", "")
    abi = f"{cpython}m" if version < (3, 8) else cpython
    known = (*tags.cpython_tags(version, [abi], ["any"]), *tags.compatible_tags(version, cpython, ["any"]))
    return frozenset((tag.interpreter, tag.abi) for tag in known)


def _floor_of_tag(platform: str) -> str:
    if match := re.match(r"(?:manylinux|macosx)_(\d+)_(\d+)_", platform):
        return f"{match[1]}.{match[2]}"
    return _OLD_MANYLINUX.get(platform.split("_")[0], "0")
