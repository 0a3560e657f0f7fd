"""What the index has of a package: its versions, its wheels and its dates, and so how recent a version is."""

import datetime
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import tomli
from packaging.version import Version

from tfsetup.model.errors import TfsetupError
from tfsetup.model.machine import platform_named
from tfsetup.model.requirement import in_short, name_of, parse_named
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.uv import UvResolver
from tfsetup.packages.uv_failures import UvFailure

if TYPE_CHECKING:
    from packaging.pylock import Package

_VERSION = re.compile(r"-([0-9][^-]*?)(-.*\.whl|\.tar\.\w+|\.zip)$")
_listings: dict[tuple[str | None, str], list[str] | None] = {}
_AT_ONCE = 8
_TOLERATED_LAG = datetime.timedelta(days=365)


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


def fitted_to_index(lines: Sequence[str], from_conda: Collection[str], indexes: IndexSettings) -> list[str]:
    """Relaxes the pins that no version on the index meets. Each would otherwise cost a failed resolution."""
    pinned = [pin for pin in map(parse_named, lines) if pin and pin.name in from_conda and pin.specifier]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        known = pool.map(lambda requirement: versions_on_index(requirement.name, indexes), pinned)
    unmet = {
        requirement.name
        for requirement, versions in zip(pinned, known, strict=True)
        if versions is not None and not any(requirement.specifier.filter(versions, prereleases=True))
    }
    return [name_of(line) if name_of(line) in unmet else line for line in lines]


def describe_conda_changes(before: Sequence[str], after: Sequence[str]) -> list[str]:
    kept = set(map(name_of, after))
    changed = [line for line in before if line not in after]
    dropped = [name_of(line) for line in changed if name_of(line) not in kept]
    loosened = [line for line in changed if name_of(line) in kept]
    notes = [f"Skipped, as only conda has them in a form to install: {in_short(dropped)}."] if dropped else []
    if loosened:
        notes.append(f"Taken in other versions than conda's: {in_short(loosened)}.")
    return notes


@dataclass(frozen=True)
class HeldBack:
    package: str
    version: str
    newest: str


def held_back(lock: Lock, alone: Lock, names: Collection[str], resolver: UvResolver) -> list[HeldBack]:
    """Those of `names` that are far behind what they get `alone`, without the recipe."""
    versions, newest = lock.versions, alone.versions
    lagging = [name for name in versions if name in names and name in newest]
    lagging = [name for name in lagging if Version(versions[name]) < Version(newest[name])]
    published = look_up((entry for entry in lock.entries if entry.name in lagging), resolver)
    newest_published = look_up((entry for entry in alone.entries if entry.name in lagging), resolver)
    behind = (HeldBack(name, versions[name], newest[name]) for name in lagging)
    return [
        held
        for held in behind
        if _is_far_behind(held, published[held.package].date, newest_published[held.package].date)
    ]


def _is_far_behind(package: HeldBack, date: datetime.datetime | None, newest_date: datetime.datetime | None) -> bool:
    version, newest = Version(package.version), Version(package.newest)
    if version.is_prerelease and not newest.is_prerelease:
        return True
    if date and newest_date:
        return newest_date - date > _TOLERATED_LAG
    return version.release[:2] != newest.release[:2]


def freshness_floors(alone: Lock, names: Collection[str], resolver: UvResolver) -> list[str]:
    """Constraints that rule out the versions of `names` that are far behind those of `alone`."""
    floors = []
    for name, release in look_up((entry for entry in alone.entries if entry.name in names), resolver).items():
        newest, options = Version(alone.versions[name]), ["--no-deps", "--only-binary=:all:"]
        if release.date:
            older = f"{name}<{newest.public}"
            options.append(f"--exclude-newer={(release.date - _TOLERATED_LAG).isoformat()}")
        else:
            older = f"{name}<{newest.major}.{newest.minor}"
        answer = resolver.compile([older], options)
        if not isinstance(answer, UvFailure):
            floors.append(f"{name}>{Version(str(answer[0].version)).public}")
    return floors
