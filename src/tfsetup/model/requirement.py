"""Reads the requirement lines that a Request holds."""

import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfsetup.model.machine import platform_named

URL = r"(?:[a-z][a-z0-9+]*://\S+|(?:git\+)?\$\{\w+\}\S*)"  # a variable may hold the whole URL
FILE_URL = re.compile(r"(?<![\w+])file:///[^\s\[#]*")  # but not git+file

# The names under which the releases that recipes describe were published.
OFFICIAL_BUILDS = frozenset(
    {
        *("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-intel", "tensorflow-macos"),
        *("tensorflow-cpu-aws", "tensorflow-aarch64"),
    }
)
# Every distribution that writes the tensorflow/ folder, or that depends on one that does.
TENSORFLOW_BUILDS = OFFICIAL_BUILDS | {
    *("tensorflow-rocm", "tensorflow-cuda13", "intel-tensorflow"),
    *("tf-nightly", "tf-nightly-cpu", "tf-nightly-gpu", "tf-nightly-intel", "tf-nightly-macos"),
}
KERAS_BUILDS = frozenset({"keras", "keras-nightly"})
_FIRST_WITH_KERAS_3 = (2, 16)
_FORKS_OF_TENSORFLOW = ("ai-edge-tensorflow",)  # they write tensorflow/ too, but cannot replace TensorFlow


def brings_keras_3(release: str) -> bool:
    return Version(release).release >= _FIRST_WITH_KERAS_3


def rival_builds(pinned: Collection[str]) -> dict[str, str]:
    """The distributions that would overwrite a `pinned` one, each with the folder that both write."""
    rivals = dict.fromkeys(_FORKS_OF_TENSORFLOW if pinned else (), "tensorflow/")
    if not KERAS_BUILDS.isdisjoint(pinned):
        rivals |= dict.fromkeys(KERAS_BUILDS, "keras/")
    return {name: folder for name, folder in rivals.items() if name not in pinned}


@functools.cache
def parse_named(line: str) -> Requirement | None:
    """The requirement with its name normalised, or None for a bare URL or an editable."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def name_of(line: str) -> str:
    """What identifies the line in a list: its package, or else the line itself."""
    requirement = parse_named(line)
    return requirement.name if requirement else line


def url_of(line: str) -> str | None:
    """The URL in a line. None for a package that comes from an index."""
    if requirement := parse_named(line):
        return requirement.url
    return re.sub(r"\[[\w\s,.-]*\]$", "", line.removeprefix("-e ").partition(" ;")[0].strip())


def local_path(url: str | None) -> Path | None:
    """The file or folder that a file: URL names."""
    return path_of(url) if url and url.startswith("file:") else None


def path_of(file_url: str) -> Path:
    path = unquote(urlsplit(file_url).path)
    return Path(path.lstrip("/") if os.name == "nt" and path[2:3] == ":" else path)


@functools.cache
def holds_on(marker: str, platform: str, python: str, extra: str = "") -> bool:
    return not marker or applies(Requirement(f"any ; {marker}"), platform, python, extra)


def is_marker(text: str) -> bool:
    return not text or parse_named(f"any ; {text}") is not None


def applies(requirement: Requirement, platform: str, python: str, extra: str = "") -> bool:
    if requirement.marker is None:
        return True
    environment = platform_named(platform).marker_environment(python) | {"extra": extra}
    try:
        return requirement.marker.evaluate(environment)
    except (ValueError, KeyError):
        return True  # uv decides about a marker that cannot be evaluated here


def logical_lines(text: str) -> list[tuple[int, str]]:
    """Numbered lines without comments, with continuations joined."""
    lines: list[tuple[int, str]] = []
    parts: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        part = re.split(r"(?:^|\s)#", raw.replace("\u00a0", " ").lstrip("\ufeff"), maxsplit=1)[0].strip()
        parts.append(part.removesuffix("\\"))
        if not part.endswith("\\"):
            if line := " ".join(parts).strip():
                lines.append((number - len(parts) + 1, line))
            parts = []
    return lines


def other_requirements(lines: Iterable[str], builds: Collection[str] = TENSORFLOW_BUILDS) -> tuple[str, ...]:
    """The lines that are not about TensorFlow itself."""
    return tuple(line for line in lines if name_of(line) not in builds)


@functools.cache
def allows_python(specifier: str, minor: str) -> bool:
    """Whether some patch of a Python such as "3.10" is within the range."""
    return any(SpecifierSet(specifier).filter(f"{minor}.{patch}" for patch in range(40)))


@functools.cache
def satisfies(version: str, specifier: SpecifierSet | str) -> bool:
    return SpecifierSet(str(specifier)).contains(version, prereleases=True)


def exact_version(line: str) -> str | None:
    """The dotted numbers that a line pins, as in "2.3.1" or "2.3"."""
    requirement = parse_named(line)
    clauses = (clause for clause in requirement.specifier if clause.operator in ("==", "===")) if requirement else ()
    pins = (re.match(r"[0-9]{1,9}(\.[0-9]{1,9})+", clause.version) for clause in clauses)
    return next((pin[0] for pin in pins if pin), None)


def without_version(line: str) -> str:
    requirement = parse_named(line)
    assert requirement is not None
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}{f'; {requirement.marker}' if requirement.marker else ''}"


def contradicts(line: str, versions: str) -> bool:
    """Whether the line allows none of `versions`. For `--tf latest`, which is empty, any upper bound counts."""
    requirement = parse_named(line)
    try:
        return (
            requirement is not None and (requirement.specifier & SpecifierSet(versions or ">=999")).is_unsatisfiable()
        )
    except InvalidSpecifier:  # an installed package may have any text as its version
        return False


def in_short(names: Iterable[str], most: int = 12) -> str:
    listed = list(dict.fromkeys(names))
    rest = len(listed) - most
    return ", ".join(listed[:most]) + (f" and {rest} more" if rest > 0 else "")
