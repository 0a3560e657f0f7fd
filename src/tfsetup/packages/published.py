"""What the index has of a release: wheels for the target, wheels for other Pythons, and a date."""

import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from tfsetup.model.errors import TfsetupError
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.lock import LockEntry
from tfsetup.packages.uv_resolver import UvResolver

_WHEEL_PLATFORMS = {
    "linux-x86_64": r"manylinux.*x86_64",
    "linux-aarch64": r"manylinux.*aarch64",
    "macos-x86_64": r"macosx.*(x86_64|intel|universal)",
    "macos-aarch64": r"macosx.*(arm64|universal2)",
    "windows-x86_64": r"win_amd64",
}
_VERSION = re.compile(r"-([0-9][^-]*?)(-.*\.whl|\.tar\.\w+|\.zip)$")
_listings: dict[tuple[str | None, str], list[str] | None] = {}


class _File(msgspec.Struct, rename="kebab"):
    upload_time: datetime.datetime | None = None


class _Package(msgspec.Struct):
    name: str
    sdist: _File | None = None
    wheels: list[_File] = []


class _Pylock(msgspec.Struct):
    packages: list[_Package] = []


@dataclass(frozen=True)
class Published:
    has_wheel: bool
    date: datetime.datetime | None  # not every index gives one


def look_up(entries: Iterable[LockEntry], resolver: UvResolver) -> dict[str, Published]:
    """For those that come from an index."""
    pins = [entry.requirement for entry in entries if entry.version]
    packages = msgspec.toml.decode(resolver.pylock(pins, ["--no-deps"]), type=_Pylock).packages if pins else []
    found = {}
    for package in packages:
        dates = (file.upload_time for file in (package.sdist, *package.wheels) if file and file.upload_time)
        found[package.name] = Published(bool(package.wheels), min(dates, default=None))
    return found


def _file_names(name: str, indexes: IndexSettings) -> list[str] | None:
    """None where the index gives no list. A search asks about the same packages many times."""
    from tfsetup.packages.simple_api import Index

    key = (indexes.index_url, name)
    if key not in _listings:
        try:
            _listings[key] = [file.filename for file in Index(indexes).files_of(name)]
        except TfsetupError:
            _listings[key] = None
    return _listings[key]


def versions_on_index(name: str, indexes: IndexSettings) -> set[str] | None:
    names = _file_names(name, indexes)
    return None if names is None else {match[1] for match in map(_VERSION.search, names) if match}


def has_compiled_wheels(name: str, version: str, platform: str, indexes: IndexSettings) -> bool:
    """Whether the release has wheels for this platform that are tied to a Python. Its source then needs a compiler."""
    wheel = re.compile(rf"[^-]+-{re.escape(version)}-.*cp3.*{_WHEEL_PLATFORMS.get(platform, '(?!)')}.*\.whl")
    return any(map(wheel.fullmatch, _file_names(name, indexes) or ()))
