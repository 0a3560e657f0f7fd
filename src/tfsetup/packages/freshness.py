"""Notices a requested package that TensorFlow holds back at a pre-release, or at a version that is years old."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass

from packaging.version import Version

from tfsetup.packages.lock import Lock
from tfsetup.packages.published import look_up
from tfsetup.packages.uv_failures import UvFailure
from tfsetup.packages.uv_resolver import UvResolver

_TOLERATED_LAG = datetime.timedelta(days=365)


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
