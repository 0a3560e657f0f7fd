"""uv's table in pyproject.toml, with what uv.toml and the root of a workspace add to it."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from tfsetup.model.request import DEFAULT_INDEX, Tie
from tfsetup.request.formats.declared import (
    FIX,
    Located,
    cannot_honour,
    convert,
    unknown_index,
    with_login_from,
)
from tfsetup.system.files import parse_toml

# These do not change which packages are installed, or where they come from. Any other key is followed or refused.
_HARMLESS = (
    *("package", "managed", "workspace", "default-groups", "dependency-groups", "conflicts", "add-bounds", "audit"),
    *("environments", "required-", "fork-strategy", "build-backend", "publish-url", "trusted-publishing", "check-url"),
    *("cache-", "no-cache", "link-mode", "compile-bytecode", "concurrent-", "python", "pypy-", "preview", "offline"),
    *("native-tls", "system-certs", "keyring-provider", "http-proxy", "https-proxy", "no-proxy"),
    *("upgrade", "reinstall"),
    *("emit-", "generate-hashes", "no-annotate", "no-header", "annotation-style", "universal", "system", "strict"),
)
_NEVER = 'python_version < "0"'


class Source(Located):
    index: str | None = None
    editable: bool = False
    workspace: bool | str = False
    marker: str = ""
    extra: str | None = None
    group: str | None = None


class _Index(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"

    @property
    def location(self) -> str:
        return with_login_from(self.url, f"UV_INDEX_{self.name}")


class UvTable(msgspec.Struct, rename="kebab"):
    sources: dict[str, Source | list[Source]] = {}
    index: list[_Index] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    index_strategy: str = "first-index"
    find_links: list[str] = []
    no_index: bool = False
    allow_insecure_host: list[str] = []
    dev_dependencies: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    exclude_dependencies: list[str] = []
    exclude_newer: Any = None  # TOML has dates of its own
    prerelease: str = ""
    no_binary: bool = False
    no_binary_package: list[str] = []
    no_build: bool = False
    no_build_package: list[str] = []

    @property
    def overrides(self) -> list[str]:
        return [*self.override_dependencies, *(f"{name} ; {_NEVER}" for name in self.exclude_dependencies)]

    @property
    def _indexes(self) -> list[str]:
        """The indexes that any package may come from, in uv's order."""
        general = [index for index in self.index if not index.explicit and index.format == "simple"]
        first = [index.location for index in general if not index.default] + self.extra_index_url
        default = next((index for index in self.index if index.default), None)
        if default is None:
            return [*first, self.index_url or DEFAULT_INDEX]
        return [*first, default.location] if default in general else first

    @property
    def index_order(self) -> list[str]:
        return [] if self.index_strategy == "unsafe-best-match" else self._indexes

    def option_lines(self) -> Iterator[str]:
        """The settings that pip has too."""
        yield from self._index_options()
        links = [index.location for index in self.index if index.format != "simple" and not index.explicit]
        lists = {
            "--find-links": [*self.find_links, *links],
            "--trusted-host": self.allow_insecure_host,
            "--no-binary": [":all:"] if self.no_binary else self.no_binary_package,
            "--only-binary": [":all:"] if self.no_build else self.no_build_package,
        }
        yield from (f"{option} {value}" for option, values in lists.items() for value in values)
        if self.prerelease == "allow":
            yield "--pre"

    def _index_options(self) -> Iterator[str]:
        if self._indexes and not self.index_order:
            *others, default = self._indexes
            if default:
                yield f"--index-url {default}"
            yield from (f"--extra-index-url {url}" for url in others)
        if self.no_index or not self._indexes:
            yield "--no-index"

    def sources_for(self, extras: Collection[str]) -> Iterator[tuple[str, Source]]:
        for name, sources in self.sources.items():
            for source in sources if isinstance(sources, list) else [sources]:
                condition = source.extra or source.group
                if condition is None or canonicalize_name(condition) in extras:
                    yield canonicalize_name(name), source

    def tie(self, name: str, source: Source, path: Path) -> Tie | None:
        if source.index is None:
            return Tie(name, source.location, "url", source.marker) if source.location else None
        index = next((index for index in self.index if index.name == source.index), None)
        if index is None:
            raise unknown_index(name, source.index, path)
        return Tie(name, index.location, "index" if index.format == "simple" else "links", source.marker)


def read_uv_table(table: dict[str, Any], path: Path, *, strict: bool) -> UvTable:
    """`strict` refuses settings that tfsetup cannot follow. In a dependency's table only the sources count."""
    if (own_file := path.with_name("uv.toml")).is_file():
        own = parse_toml(own_file, "uv configuration", FIX)
        table = table | own | {"index": [*_list(own, "index", own_file), *_list(table, "index", path)]}
    table = _with_workspace(table, path)
    table = table | convert(table.get("pip", {}), dict[str, Any], path)
    known = (*UvTable.__struct_encode_fields__, "pip")
    for key, value in table.items():
        is_default = value in (False, [], {}) or (key, value) == ("resolution", "highest")
        if strict and key not in known and not key.startswith(_HARMLESS) and not is_default:
            raise cannot_honour(f"tool.uv.{key}", path, "uv")
    return convert(table, UvTable, path)


def _list(table: dict[str, Any], key: str, path: Path) -> list[Any]:
    return convert(table.get(key, []), list[Any], path)


def _with_workspace(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """A member has the sources and the settings of its workspace's root too."""
    folder = Path(os.path.abspath(path.parent))
    root_file = next((file for parent in folder.parents if os.path.isfile(file := parent / "pyproject.toml")), None)
    if root_file is None or "workspace" in table:
        return table
    tools = convert(parse_toml(root_file, "project file", FIX).get("tool", {}), dict[str, Any], root_file)
    root = convert(tools.get("uv", {}), dict[str, Any], root_file)
    workspace = convert(root.get("workspace", {}), dict[str, list[str]], root_file)
    member = folder.relative_to(root_file.parent)
    is_listed = {key: any(map(member.match, set(workspace.get(key, ())) - {"", "."})) for key in ("members", "exclude")}
    if is_listed["exclude"] or not is_listed["members"]:
        return table
    inherited = convert(root, UvTable, root_file)
    for _, source in inherited.sources_for(()):
        source.path = source.path and str(root_file.parent / source.path)
    sources = msgspec.to_builtins(inherited.sources) | convert(table.get("sources", {}), dict[str, Any], path)
    indexes = [*_list(table, "index", path), *_list(root, "index", root_file)]
    return root | table | {"sources": sources, "index": indexes, "dev-dependencies": table.get("dev-dependencies", [])}
