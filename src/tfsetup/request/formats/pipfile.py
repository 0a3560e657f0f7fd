"""Pipenv's Pipfile and Pipfile.lock."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from tfsetup.model.base import minor_of, parse_json
from tfsetup.model.request import Tie
from tfsetup.packages.indexes import PUBLIC_INDEX
from tfsetup.request.formats.declared import (
    FIX,
    Declared,
    all_of,
    convert,
    git_url,
    requirement_line,
    unknown_index,
)
from tfsetup.system.files import parse_toml, read_user_text

_NOT_PACKAGES = ("source", "requires", "scripts", "pipenv", "_meta", "build-system")
_CATEGORIES = {"packages": "default", "dev-packages": "dev", "develop": "dev"}


class _Markers(msgspec.Struct, forbid_unknown_fields=True):
    os_name: str | None = None
    sys_platform: str | None = None
    platform_machine: str | None = None
    platform_system: str | None = None
    python_version: str | None = None
    python_full_version: str | None = None
    implementation_name: str | None = None
    platform_python_implementation: str | None = None


class _Package(_Markers):
    version: str = "*"
    index: str | None = None
    extras: list[str] = []
    markers: str | None = None
    git: str | None = None
    ref: str | None = None
    subdirectory: str | None = None
    path: str | None = None
    file: str | None = None
    editable: bool = False
    hashes: list[str] = []


class _Source(msgspec.Struct):
    url: str
    name: str = ""

    @property
    def location(self) -> str:
        return re.sub(r"\$([A-Z_][A-Z0-9_]*)", r"${\1}", self.url)  # Pipenv takes $NAME too


class _Options(msgspec.Struct):
    allow_prereleases: bool = False
    install_search_all_sources: bool = False


class _Requires(msgspec.Struct):
    python_version: str | None = None
    python_full_version: str | None = None


class _Settings(msgspec.Struct):
    source: list[_Source] = []
    sources: list[_Source] = []  # in a lock
    pipenv: _Options = msgspec.field(default_factory=_Options)
    requires: _Requires = msgspec.field(default_factory=_Requires)


def read_pipfile(path: Path, extras: Collection[str] = ()) -> Declared:
    if path.suffix == ".lock":
        data = convert(parse_json(read_user_text(path, "Pipfile.lock"), str(path), FIX), dict[str, Any], path)
    else:
        data = parse_toml(path, "Pipfile", FIX)
    settings = convert(data.get("_meta", data), _Settings, path)
    categories = {_CATEGORIES.get(key, key): value for key, value in data.items() if key not in _NOT_PACKAGES}
    sources = settings.source + settings.sources
    lines = list(_option_lines(sources, settings.pipenv))
    ties = []
    for category, table in categories.items():
        for name, value in convert(table, dict[str, str | _Package], path).items():
            package = _Package(version=value) if isinstance(value, str) else value
            if category in ("default", *extras):
                lines.append(_line(name, package))
            if index := _other_index(name, package, sources, path):
                ties.append(Tie(canonicalize_name(name), index))
    python = settings.requires.python_full_version or settings.requires.python_version
    return Declared(lines, python=f"=={minor_of(python)}.*" if python else "", extras=set(categories), ties=ties)


def _option_lines(sources: list[_Source], options: _Options) -> Iterator[str]:
    if sources:  # Pipenv looks only at the first source, unless a package names another
        yield f"--index-url {sources[0].location}"
    if options.install_search_all_sources:
        yield from (f"--extra-index-url {source.location}" for source in sources[1:])
    if options.allow_prereleases:
        yield "--pre"


def _other_index(name: str, package: _Package, sources: list[_Source], path: Path) -> str | None:
    """The index that the package names, unless that is the first source."""
    if package.index is None or package.index == (sources[0].name if sources else "pypi"):
        return None
    if "://" in package.index:
        return package.index
    source = next((source for source in sources if source.name == package.index), None)
    if source is None and package.index == "pypi":
        return PUBLIC_INDEX
    if source is None:
        raise unknown_index(name, package.index, path)
    return source.location


def _line(name: str, package: _Package) -> str:
    comparisons = (f"{key} {getattr(package, key)}" for key in _Markers.__struct_fields__ if getattr(package, key))
    marker = all_of([package.markers, *comparisons])
    if package.git:
        url = git_url(package.git, package.ref, package.subdirectory)
        return requirement_line(name, package.extras, url=url, marker=marker)
    if location := package.file or package.path:  # its key may be a made-up name
        line = requirement_line(location, package.extras, marker=marker)
        return f"-e {line}" if package.editable else line
    version = package.version.strip().removeprefix("*")
    line = requirement_line(name, package.extras, f"=={version}" if version[:1].isdigit() else version, marker=marker)
    return " ".join([line, *(f"--hash={digest}" for digest in package.hashes)])
