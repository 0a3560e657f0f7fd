"""Packages that come from a repository, a URL or a folder, and whether the installed one is still the right one."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from msgspec.structs import replace

from tfsetup.model.plan import Plan
from tfsetup.model.records import Manifest
from tfsetup.model.redact import without_credentials, without_login
from tfsetup.model.requirement import local_path, name_of, url_of
from tfsetup.packages.installed import Package
from tfsetup.packages.lock import LockEntry
from tfsetup.system.files import has_hash

_GIT_LINE = re.compile(r"(.*?git\+((?:\w+://[^/]*/|\$\{\w+\})[^@#\s]*))(@[^#\s]*)?(.*)")
_COMMIT = re.compile(r"@[0-9a-f]{40}\b")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def same_place(first: str | None, second: str | None) -> bool:
    def place(url: str | None) -> str:
        return re.sub(r"[#\[].*", "", unquote(without_login(url or ""))).rstrip("/")

    return bool(first) and place(first) == place(second)


def with_credentials_from(lines: Iterable[str], locked_url: str) -> str:
    """A lock holds no credentials, so they are taken from the requirement that it was made from."""
    locked_git = _GIT_LINE.fullmatch(locked_url)
    for url in filter(None, map(url_of, lines)):
        git = _GIT_LINE.fullmatch(url)
        if git and locked_git and same_place(git[2], locked_git[2]):
            return locked_url.replace(locked_git[2], git[2], 1)
        if not git and not url.startswith("file:") and same_place(url, locked_url):
            return url.partition("#")[0] + "".join(locked_url.partition("#")[1:])
    return locked_url


def recorded_url(entry: LockEntry) -> str:
    """The URL for a package's direct_url.json, without any secret."""
    url = without_credentials(entry.url or "")
    git = _GIT_LINE.fullmatch(url)
    return git[2] if git else url.partition("#")[0]


def came_from(package: Package, entry: LockEntry) -> bool:
    if package.editable != entry.requirement.startswith("-e "):
        return False
    return same_place(package.url if package.editable else package.requirement.partition(" @ ")[2], entry.url)


def has_changed_folder(package: Package) -> bool:
    """Like uv, this looks only at the files that declare the project."""
    folder = local_path(package.url)
    if folder is None or _COMMIT.search(package.requirement):
        return False
    installed = _modified(package.info / "direct_url.json")
    return any(_modified(folder / name) > installed for name in _PROJECT_FILES)


def changed_sources(lines: Iterable[str], packages: Mapping[str, Package], recorded: Iterable[LockEntry]) -> list[str]:
    """The requested packages whose project or wheel on this machine has changed since they were installed."""
    places = [url for url in map(url_of, lines) if local_path(url)]
    if not places:
        return []
    hashes = {entry.name: entry.hashes for entry in recorded}
    return [
        package.name
        for package in packages.values()
        if any(same_place(url, package.url) for url in places)
        and (has_changed_folder(package) or _is_rebuilt(package, hashes.get(package.name, ())))
    ]


def _is_rebuilt(package: Package, hashes: tuple[str, ...]) -> bool:
    file = local_path(package.url)
    if not hashes or file is None or not os.path.isfile(file):
        return False
    # ctime also shows a file that was copied with its old time. On Windows it is the time of creation.
    is_touched = max(file.stat().st_ctime, file.stat().st_mtime) >= _modified(package.info / "direct_url.json")
    return is_touched and not has_hash(file, hashes)


def _modified(path: str | os.PathLike[str]) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def with_installed_commits(plan: Plan, manifest: Manifest | None, packages: Mapping[str, Package]) -> Plan:
    """A git requirement that has not changed stays on its commit, although its branch has moved."""

    def pinned(line: str) -> str:
        git = _GIT_LINE.fullmatch(line)
        if git is None or manifest is None or without_credentials(line) not in manifest.request.requirements:
            return line
        from_there = (package.requirement for package in packages.values() if same_place(git[2], package.url))
        commits = {found[0] for found in map(_COMMIT.search, from_there) if found}
        return f"{git[1]}{commits.pop()}{git[4]}" if len(commits) == 1 else line

    return replace(plan, requirements=tuple(map(pinned, plan.requirements)))


def line_installed_as(name: str, manifest: Manifest | None, packages: Mapping[str, Package]) -> str:
    """The requirement without a name, such as `-e FOLDER`, that brought this package. Otherwise `name` itself."""
    package = packages.get(name_of(name))
    for line in manifest.request.requirements if manifest and package else ():
        git = _GIT_LINE.fullmatch(line)
        place = git[2] if git else line.removeprefix("-e ").partition(" ;")[0]
        if package and name_of(line) == line and same_place(place, package.url):
            return line
    return name
