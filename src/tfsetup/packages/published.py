"""What the index has of a release: wheels for the target, wheels for other Pythons, and a date."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import tomli

from tfsetup.model.errors import TfsetupError
from tfsetup.model.platforms import platform_named
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.lock import LockEntry
from tfsetup.packages.uv_resolver import UvResolver

if TYPE_CHECKING:
    from packaging.pylock import Package

_VERSION = re.compile(r"-([0-9][^-]*?)(-.*\.whl|\.tar\.\w+|\.zip)$")
_listings: dict[tuple[str | None, str], list[str] | None] = {}


@dataclass(frozen=True)
class Published:
    has_wheel: bool
    date: datetime.datetime | None  # not every index gives one


def packages_in(pylock: bytes) -> "Sequence[Package]":
    """Reads a pylock.toml that uv wrote. A file for which the index gives no hash has the hash `{"none": ""}`."""
    from packaging.pylock import Pylock

    data = tomli.loads(pylock.decode())
    # uv passes on two things that the standard forbids: files without a hash, and sdists with old kinds of name.
    for package in data.setdefault("packages", []):
        for file in filter(None, (package.get("sdist"), package.get("archive"), *package.get("wheels", ()))):
            file["hashes"] = file.get("hashes") or {"none": ""}
        if "sdist" in package:
            package["sdist"]["name"] = f"{package['name']}-{package.get('version', 0)}.tar.gz"
    return Pylock.from_dict(data).packages


def look_up(entries: Iterable[LockEntry], resolver: UvResolver) -> dict[str, Published]:
    """Only for the entries that come from an index."""
    pins = [entry.requirement for entry in entries if entry.version]
    if not pins:
        return {}
    found: dict[str, Published] = {}
    for package in packages_in(resolver.pylock(pins, ["--no-deps"])):
        dates = (file.upload_time for file in (package.sdist, *(package.wheels or ())) if file and file.upload_time)
        found[package.name] = Published(bool(package.wheels), min(dates, default=None))
    return found


def _file_names(name: str, indexes: IndexSettings) -> list[str] | None:
    """None if the index gives no list. It is cached, since a search asks about the same packages many times."""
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
    wheel = re.compile(rf"[^-]+-{re.escape(version)}-.*cp3.*{platform_named(platform).wheel_tags}.*\.whl")
    return any(map(wheel.fullmatch, _file_names(name, indexes) or ()))
