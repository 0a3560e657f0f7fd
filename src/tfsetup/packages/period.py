"""Holds a resolution to the packages of one day, as far as that can be done."""

import datetime
from collections.abc import Collection, Iterable

from tfsetup.model.hints import Period
from tfsetup.packages.uv_failures import UvFailure

# A recipe's pins are qualified as a set, and stay. But these have removed much that old code and an old Flask use.
DATED_PINS = frozenset({"numpy", "werkzeug", "markupsafe"})
_GRACE = datetime.timedelta(days=365)
_MOST_POSTPONEMENTS = 12
# The day also binds what a source is built with, and old versions of these cannot build for uv.
_BUILD_TOOLS = ("setuptools", "wheel", "pip")


class Cutoff:
    """A package that has nothing to offer by the day gets another year, and then any version."""

    def __init__(self, period: Period | None, exempt: Iterable[str]) -> None:
        self.day = period.day if period else None
        names = (*period.exempt, *period.preferred, *exempt, *_BUILD_TOOLS) if period else ()
        self._days: dict[str, datetime.date | None] = dict.fromkeys(names)
        self._postponements = 0

    @property
    def options(self) -> list[str]:
        if self.day is None:
            return []
        own = (f"--exclude-newer-package={name}={day or 'false'}" for name, day in sorted(self._days.items()))
        return [f"--exclude-newer={self.day}", *own]

    def postpone(self, failure: UvFailure, pinned: Collection[str]) -> None:
        """For a failure that the day has caused. A `pinned` package goes straight to its pin."""
        assert self.day
        named = {failure.failed_build.partition("==")[0]} if failure.failed_build else failure.packages
        bound = {name for name in named if self._days.get(name, self.day)}
        bound = bound.intersection(pinned) or bound.intersection(failure.packages_too_new) or bound
        self._postponements += 1
        if not bound or failure.lacks_upload_times or self._postponements > _MOST_POSTPONEMENTS:
            self.day = None
            return
        for name in bound:
            self._days[name] = None if name in self._days or name in pinned else self.day + _GRACE
