"""Poetry's table in pyproject.toml, and its own notation for versions."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfsetup.model.request import DEFAULT_INDEX, Tie
from tfsetup.request.formats.declared import (
    Located,
    all_of,
    located_line,
    requirement_line,
    unknown_index,
    with_login_from,
)

_CLAUSE = re.compile(r"(\^|~=|~|===|==|!=|<=|>=|<|>|=)?\s*v?([0-9*][\w.*+!-]*)")


class Dependency(Located, rename="kebab"):
    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    python: str | None = None
    platform: str | None = None
    markers: str | None = None
    file: str | None = None
    develop: bool = False
    source: str | None = None
    allow_prereleases: bool = False
    allows_prereleases: bool = False  # as Poetry spelled it before 1.0

    @property
    def marker(self) -> str:
        platform = self.platform and f"sys_platform == '{self.platform}'"
        return all_of([self.python and _python_marker(self.python), platform, self.markers])

    @property
    def location(self) -> str | None:
        return super().location or self.file


Dependencies = dict[str, str | Dependency | list[Dependency]]


class Group(msgspec.Struct):
    optional: bool = False
    dependencies: Dependencies = {}


class Source(msgspec.Struct):
    name: str = ""
    url: str | None = None  # None for the public index
    priority: str = "primary"
    secondary: bool = False  # as Poetry wrote it before 1.5
    default: bool = False

    @property
    def location(self) -> str:
        return with_login_from(self.url, f"POETRY_HTTP_BASIC_{self.name}") if self.url else DEFAULT_INDEX


class Poetry(msgspec.Struct, rename="kebab"):
    dependencies: Dependencies = {}
    dev_dependencies: Dependencies = {}
    group: dict[str, Group] = {}
    extras: dict[str, list[str]] = {}
    source: list[Source] = []

    @property
    def python(self) -> str:
        python = self.dependencies.get("python")
        return as_specifier(python) if isinstance(python, str) else ""

    @property
    def index_order(self) -> list[str]:
        """Empty if all sources are explicit, which means only for the packages that name them."""
        general = sorted(
            (source for source in self.source if source.priority != "explicit"),
            key=lambda source: not (source.default or source.priority == "default"),
        )
        later = [source for source in general if source.secondary or source.priority in ("secondary", "supplemental")]
        first = [source.location for source in general if source not in later]
        return [*(first or [DEFAULT_INDEX]), *(source.location for source in later)] if general else []

    @property
    def editable(self) -> set[str]:
        return {name for name, dependency in self._in_any_group() if dependency.develop}

    def ties(self, path: Path) -> Iterator[Tie]:
        indexes = {"pypi": DEFAULT_INDEX} | {source.name.lower(): source.location for source in self.source}
        for name, dependency in self._in_any_group():
            if dependency.location:
                yield Tie(name, dependency.location, "url", dependency.marker)
            elif dependency.source:
                if dependency.source.lower() not in indexes:
                    raise unknown_index(name, dependency.source, path, "source")
                yield Tie(name, indexes[dependency.source.lower()], "index", dependency.marker)

    def constraints(self) -> list[str]:
        """Beside [project], Poetry's table only narrows the versions and names the sources."""
        return [
            requirement_line(name, (), versions, marker=dependency.marker)
            for name, dependency in _variants(self.dependencies)
            if (versions := as_specifier(dependency.version))
        ]

    def _in_any_group(self) -> Iterator[tuple[str, Dependency]]:
        for table in (self.dependencies, self.dev_dependencies, *(group.dependencies for group in self.group.values())):
            yield from _variants(table)

    def lines(self, only: Collection[str] | None = None) -> list[str]:
        """The packages that are not optional, or else `only` these."""
        return list(_lines(self.dependencies, only))

    def optional_lines(self) -> dict[str, list[str]]:
        """By extra or group."""
        found = {name: self.lines(set(map(canonicalize_name, names))) for name, names in self.extras.items()}
        groups = [("dev", self.dev_dependencies), *((name, group.dependencies) for name, group in self.group.items())]
        for name, dependencies in groups:
            if dependencies:
                found.setdefault(name, []).extend(_lines(dependencies, None))
        return found


def _variants(dependencies: Dependencies) -> Iterator[tuple[str, Dependency]]:
    for name, value in dependencies.items():
        variants = (
            [Dependency(version=value)] if isinstance(value, str) else value if isinstance(value, list) else [value]
        )
        if name != "python":
            yield from ((canonicalize_name(name), variant) for variant in variants)


def _lines(dependencies: Dependencies, only: Collection[str] | None) -> Iterator[str]:
    for name, dependency in _variants(dependencies):
        if dependency.optional if only is None else name not in only:
            continue
        if location := dependency.location:
            yield located_line(name, dependency.extras, location, dependency.marker, editable=dependency.develop)
        else:
            yield requirement_line(name, dependency.extras, as_specifier(dependency.version), marker=dependency.marker)


def _python_marker(constraint: str) -> str:
    def comparison(operator: str, version: str) -> str:
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        return f"{variable} {operator} '{version}'"

    alternatives = []
    for alternative in re.split(r"\|+", constraint):
        clauses = sorted(SpecifierSet(as_specifier(alternative)), key=str)
        alternatives.append(" and ".join(comparison(clause.operator, clause.version) for clause in clauses))
    return " or ".join(alternatives)


def as_specifier(constraint: str) -> str:
    """Raises ValueError for a malformed constraint. pip has no "or", so alternatives give the range around them."""
    alternatives = [_clauses(alternative) for alternative in re.split(r"\|+", constraint)]
    if len(alternatives) == 1:
        return ",".join(alternatives[0])
    ordered = sorted(map(_as_range, alternatives), key=lambda bounds: Version(bounds[0].lstrip(">=") or "0"))
    return ",".join(filter(None, (ordered[0][0], ordered[-1][1])))


def _as_range(clauses: list[str]) -> tuple[str, str]:
    """The lower and the upper bound. An empty one is open."""
    if len(clauses) == 1 and clauses[0].startswith("=="):
        version = clauses[0].lstrip("=")
        if not version.endswith(".*"):
            return f">={version}", f"<={version}"
        return f">={version[:-2]}", f"<{_next_at(version[:-2], version.count('.') - 1)}"
    lower, upper = (next((clause for clause in clauses if clause.startswith(sign)), "") for sign in "><")
    return lower, upper


def _clauses(constraint: str) -> list[str]:
    if _CLAUSE.sub("", constraint).strip(", "):
        raise ValueError(f"{constraint[:100]!r} is not a version constraint")
    clauses = []
    for operator, version in _CLAUSE.findall(constraint):
        version = re.sub(r"(\.[xX*])+$", ".*", version)
        if version == "*":
            continue
        if operator in ("^", "~"):
            version = version.removesuffix(".*")
            clauses += [f">={version}", f"<{_next_at(version, _fixed_part(operator, version))}"]
        else:
            clauses.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return clauses


def _fixed_part(operator: str, version: str) -> int:
    """The index of the last part that may not change: for ^ the first that is not zero, and for ~ the minor."""
    parts = Version(version).release
    if operator == "~":
        return min(1, len(parts) - 1)
    return next((index for index, part in enumerate(parts) if part), len(parts) - 1)


def _next_at(version: str, index: int) -> str:
    parts = Version(version).release
    return ".".join(map(str, (*parts[:index], parts[index] + 1)))
