"""What a project's folder suggests, and what an install made of it."""

import datetime

from tfsetup.model.base import Value

_FIRST_YEARLY_PYTHON = 8  # 3.8 came out in October 2019, and each later one a year after the last


class Hints(Value, frozen=True):
    """They rank the releases that the user left open, and never overrule the user."""

    release: str | None = None  # the minor release that suits the code best. None for today's default
    unsuitable: frozenset[str] = frozenset()  # the minor releases that lack names which the code uses
    is_binding: bool = True  # False once it has turned out that no suitable release can be had
    ignored: dict[str, str] = {}  # by the minor release, an argument of the code's that it passes over
    keras_2: bool = False
    standalone_keras: dict[str, str] = {}  # its version, by the minor release that has a choice
    days: dict[str, datetime.date] = {}  # by the minor release, the day from which its other packages come
    evidence: tuple[str, ...] = ()


def day_of_wheels(python: str) -> datetime.date:
    """When most packages had wheels for a Python such as "3.9". That takes about nine months."""
    minor = int(python.split(".")[1])
    return datetime.date(2012 + minor, 7, 1) if minor >= _FIRST_YEARLY_PYTHON else datetime.date(2019, 3, 31)


class Period(Value, frozen=True):
    """Old code gets the packages of its day."""

    day: datetime.date
    exempt: tuple[str, ...] = ()
    preferred: dict[str, str] = {}


class Loosened(Value, frozen=True):
    """What has become of a line that cannot be installed as it is."""

    line: str  # empty if it is dropped
    reason: str


class FolderRecord(Value, frozen=True, omit_defaults=True):
    """A venv that has one follows its folder: a line that is removed there also leaves the venv."""

    lines: tuple[str, ...] = ()  # the requirements and constraints that came from the folder
    loosened: dict[str, Loosened] = {}  # by the line as it was
    digest: str = ""  # of the file's lines when those were loosened
    unwanted: tuple[str, ...] = ()  # the names after --without
    finds_file: bool = True  # False once the user has named the files


class Scan(Value, frozen=True):
    """What was read from the folder. Its keys are public."""

    folder: str
    dependency_file: str | None = None
    added: tuple[str, ...] = ()  # the packages that the code needs and no file names
    left_out: tuple[str, ...] = ()  # likewise, but they are not installed
    unknown_imports: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # the lines of the file that are not followed as they stand
    evidence: tuple[str, ...] = ()
