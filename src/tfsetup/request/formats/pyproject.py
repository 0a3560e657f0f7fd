"""pyproject.toml: the [project] table with uv's sources, dependency groups, or Poetry's table."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfsetup.model.errors import BadInput
from tfsetup.model.request import DEFAULT_INDEX, Tie
from tfsetup.model.requirement import OFFICIAL_BUILDS, name_of, parse_named
from tfsetup.request.formats.declared import (
    FIX,
    Declared,
    all_of,
    cannot_honour,
    check_count,
    convert,
    located_line,
    malformed,
)
from tfsetup.request.formats.poetry import Poetry, as_specifier
from tfsetup.request.formats.uv import UvTable, read_uv_table
from tfsetup.system.files import parse_toml

# Other tools' tables that say which packages there are, or where they come from.
_NOT_FOLLOWED = ("pdm.source", "pdm.resolution", "rye.sources", "pixi.pypi-options", "flit.metadata")


class _Project(msgspec.Struct, rename="kebab"):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] | None = None
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _Include(msgspec.Struct, rename="kebab"):
    include_group: str


class _Files(msgspec.Struct):
    file: str | list[str] = []


class _Dynamic(msgspec.Struct):
    dependencies: _Files | None = None


class _Setuptools(msgspec.Struct):
    dynamic: _Dynamic = msgspec.field(default_factory=_Dynamic)


class _Tool(msgspec.Struct):
    poetry: Poetry = msgspec.field(default_factory=Poetry)
    uv: dict[str, Any] = {}
    setuptools: _Setuptools = msgspec.field(default_factory=_Setuptools)


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Project = msgspec.field(default_factory=_Project)
    dependency_groups: dict[str, list[str | _Include]] = {}
    tool: _Tool = msgspec.field(default_factory=_Tool)


def read_pyproject(path: Path, extras: Collection[str] = ()) -> Declared:
    """The project's dependencies with those of `extras`, and not the project itself."""
    document = _read_document(path)
    poetry, uv = document.tool.poetry, read_uv_table(document.tool.uv, path, strict=True)
    try:
        python = ",".join(filter(None, (document.project.requires_python, poetry.python)))
        optional = _optional_lines(document, uv)
        lines = _main_lines(document, path)
        constraints = [*uv.constraint_dependencies, *(poetry.constraints() if document.project.dependencies else ())]
        ties = _ties(document, uv, extras, path)
    except ValueError as error:
        raise malformed(path, str(error)) from None
    check_count(len(lines) + sum(map(len, optional.values())), path)
    lines = _with_extras(lines, extras, optional, canonicalize_name(document.project.name))
    _refuse_workspace_members(lines, uv, extras, path)
    editable = {name for name, source in uv.sources_for(extras) if source.editable} | poetry.editable
    located = [tied for line in lines for tied in _at_tied_url(line, ties, editable)]
    return Declared(
        lines=[*uv.option_lines(), *located],
        constraints=constraints,
        python=python,
        extras=set(optional),
        notes=_optional_tensorflow(lines, optional, path),
        ties=ties,
        index_order=poetry.index_order or uv.index_order,
        overrides=[tied for line in uv.overrides for tied in _at_tied_url(line, ties, ())],
        exclude_newer=msgspec.to_builtins(uv.exclude_newer) or None,
    )


def read_own_sources(path: Path) -> Declared:
    """Where the dependencies of a project in a folder come from. Its wheel does not record that."""
    document = _read_document(path)
    poetry, uv = document.tool.poetry, read_uv_table(document.tool.uv, path, strict=False)
    ties = _ties(document, uv, (), path)
    # uv follows its own sources to a URL or a path by itself.
    ties = [tie for tie in ties if tie.kind != "url" or tie.package not in dict(uv.sources_for(()))]
    return Declared(ties=ties, index_order=[*(poetry.index_order or uv.index_order), DEFAULT_INDEX])


@dataclass(frozen=True)
class Declarations:
    """What a project asks of uv or Poetry. That tool follows the sources itself."""

    name: str
    python: str
    lines: list[str]
    optional: dict[str, list[str]]  # by extra or group
    extras: set[str]  # the others in `optional` are groups
    optional_groups: set[str]  # those that Poetry leaves out unasked
    is_workspace: bool


def read_declarations(path: Path) -> Declarations:
    document = convert(parse_toml(path, "project file", FIX), _Pyproject, path)
    project, poetry = document.project, document.tool.poetry
    try:
        # Poetry also takes its own ^ and ~ in requires-python.
        python = ",".join(filter(None, (as_specifier(project.requires_python), poetry.python)))
        SpecifierSet(python)
        return Declarations(
            name=project.name,
            python=python,
            lines=project.dependencies or poetry.lines(),
            optional=_optional_lines(document, read_uv_table(document.tool.uv, path, strict=False)),
            extras=set(map(canonicalize_name, (*project.optional_dependencies, *poetry.extras))),
            optional_groups={canonicalize_name(name) for name, group in poetry.group.items() if group.optional},
            is_workspace="workspace" in document.tool.uv,
        )
    except ValueError as error:
        raise malformed(path, str(error)) from None


def _read_document(path: Path) -> _Pyproject:
    data = parse_toml(path, "project file", FIX)
    if path.name != "pyproject.toml" and data.keys().isdisjoint(("project", "tool", "dependency-groups")):
        message = f"{path} has neither [project] nor [tool.poetry], so tfsetup cannot tell its packages"
        raise BadInput("bad-requirement", message, "Give a pyproject.toml, a pylock.toml or a requirements file.")
    document = convert(data, _Pyproject, path)
    for name in _NOT_FOLLOWED:
        tool, _, key = name.partition(".")
        if convert(data.get("tool", {}).get(tool, {}), dict[str, Any], path).get(key):
            raise cannot_honour(f"tool.{name}", path, tool)
    return document


def _ties(document: _Pyproject, uv: UvTable, extras: Collection[str], path: Path) -> list[Tie]:
    from_uv = [tie for name, source in uv.sources_for(extras) if (tie := uv.tie(name, source, path))]
    named = {tie.package for tie in from_uv}
    return [*from_uv, *(tie for tie in document.tool.poetry.ties(path) if tie.package not in named)]


def _main_lines(document: _Pyproject, path: Path) -> list[str]:
    project, tool = document.project, document.tool
    if project.dependencies is not None:
        return project.dependencies
    if files := tool.setuptools.dynamic.dependencies:
        return [f"-r {name}" for name in ([files.file] if isinstance(files.file, str) else files.file)]
    if "dependencies" in project.dynamic and not tool.poetry.dependencies:
        raise BadInput(
            "bad-requirement",
            f"{path} does not list its dependencies: they are known only when the project is built",
            f"Install the project itself, with -e and its folder ({path.parent}).",
        )
    return tool.poetry.lines()


def _optional_lines(document: _Pyproject, uv: UvTable) -> dict[str, list[str]]:
    """By extra or group. An included group is written as an extra of the project itself."""
    own_name = document.project.name or "self"
    groups = {
        name: [item if isinstance(item, str) else f"{own_name}[{item.include_group}]" for item in items]
        for name, items in document.dependency_groups.items()
    }
    found = {"dev": list(uv.dev_dependencies)} if uv.dev_dependencies else {}
    for table in (document.project.optional_dependencies, groups, document.tool.poetry.optional_lines()):
        for name, lines in table.items():
            found.setdefault(canonicalize_name(name), []).extend(lines)
    return found


def _with_extras(lines: list[str], extras: Collection[str], optional: dict[str, list[str]], own_name: str) -> list[str]:
    own_name = own_name or "self"
    remaining = dict(optional)
    waiting, found = [*lines, *(f"{own_name}[{extra}]" for extra in extras)], []
    while waiting:
        line = waiting.pop(0)
        if (requirement := parse_named(line)) and requirement.name == own_name:
            for extra in sorted(requirement.extras):
                waiting += remaining.pop(canonicalize_name(extra), [])
        else:
            found.append(line)
    return found


def _refuse_workspace_members(lines: list[str], uv: UvTable, extras: Collection[str], path: Path) -> None:
    members = {name for name, source in uv.sources_for(extras) if source.workspace}
    if member := next((name for name in map(name_of, lines) if name in members), None):
        message = f"{path}: {member} is a member of a uv workspace"
        raise BadInput("bad-requirement", message, "Install the project and that member, each with -e FOLDER.")


def _at_tied_url(line: str, ties: list[Tie], editable: Collection[str]) -> Iterator[str]:
    """The line with its package's repository, URL or path written into it."""
    requirement = parse_named(line)
    if requirement is None or requirement.url:
        yield line
        return
    name, extras = requirement.name, sorted(requirement.extras)
    own_ties = [tie for tie in ties if tie.package == name and tie.kind == "url"]
    for tie in own_ties:
        marker = all_of([str(requirement.marker or ""), tie.marker])
        yield located_line(name, extras, tie.location, marker, editable=name in editable)
    if all(tie.marker for tie in own_ties):
        yield line


def _optional_tensorflow(lines: list[str], optional: dict[str, list[str]], path: Path) -> list[str]:
    def names_tensorflow(of: list[str]) -> bool:
        return not OFFICIAL_BUILDS.isdisjoint(map(name_of, of))

    extra = next((name for name, its_lines in optional.items() if names_tensorflow(its_lines)), None)
    if extra is None or names_tensorflow(lines):
        return []
    return [f"{path.name} names TensorFlow only under `{extra}`, which is not installed without --extra {extra}."]
