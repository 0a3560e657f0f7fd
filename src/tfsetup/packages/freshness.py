"""Notices a requested package that TensorFlow holds back at a pre-release, or at a version that is years old."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass

from packaging.version import Version

from tfsetup.packages.lock import Lock
from tfsetup.packages.published import look_up
from tfsetup.packages.uv_resolver import UvResolver

_TOLERATED_LAG = datetime.timedelta(days=365)


@dataclass(frozen=True)
class HeldBack:
    package: str
    version: str
    newest: str


def held_back(lock: Lock, alone: Lock, names: Collection[str], resolver: UvResolver) -> list[HeldBack]:
    """Those of `names` that are far behind what they get `alone`, without the recipe."""
    behind = [
        HeldBack(name, version, alone.versions[name])
        for name, version in lock.versions.items()
        if name in names and Version(version) < Version(alone.versions.get(name, version))
    ]
    lagging = {each.package for each in behind}
    got, newest = (look_up((each for each in of.entries if each.name in lagging), resolver) for of in (lock, alone))
    return [each for each in behind if _is_far_behind(each, got[each.package].date, newest[each.package].date)]


def _is_far_behind(package: HeldBack, date: datetime.datetime | None, newest_date: datetime.datetime | None) -> bool:
    version, newest = Version(package.version), Version(package.newest)
    if version.is_prerelease and not newest.is_prerelease:
        return True
    if date and newest_date:
        return newest_date - date > _TOLERATED_LAG
    return version.release[:2] != newest.release[:2]
