"""What a dependency file declares, whatever its format."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from tfsetup.model.base import T, decode
from tfsetup.model.errors import BadInput
from tfsetup.model.request import Tie

FIX = "Correct that file."
MAX_REQUIREMENTS = 10_000


@dataclass
class Declared:
    lines: list[str] = field(default_factory=list)  # as in a requirements file; paths start from the file's folder
    constraints: list[str] = field(default_factory=list)
    conda_lines: list[str] = field(default_factory=list)  # from conda's names, which the index may not have
    python: str = ""  # a specifier set
    extras: set[str] = field(default_factory=set)  # the extras and groups that the file has
    notes: list[str] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    index_order: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    exclude_newer: str | None = None


class Located(msgspec.Struct, forbid_unknown_fields=True):
    """The keys with which both Poetry and uv name a repository, a URL or a path."""

    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    url: str | None = None
    path: str | None = None

    @property
    def location(self) -> str | None:
        if self.git:
            return git_url(self.git, self.rev or self.tag or self.branch, self.subdirectory)
        return in_subdirectory(self.url, self.subdirectory) if self.url else self.path


def convert(data: Any, kind: type[T], path: Path) -> T:
    return decode(data, kind, str(path), FIX, version_key="")  # other tools' files have no version of ours


def malformed(path: Path, problem: str) -> BadInput:
    return BadInput("malformed-file", f"{path}: {problem}", FIX)


def unknown_index(package: str, index: str, path: Path, noun: str = "index") -> BadInput:
    return malformed(path, f"{package} names the {noun} `{index}`, which is not there")


def check_count(count: int, path: Path) -> None:
    """Call it before parsing the lines. A million would take minutes."""
    if count > MAX_REQUIREMENTS:
        message = f"{path} has {count:,} requirements, and the limit is {MAX_REQUIREMENTS:,}"
        raise BadInput("too-many-requirements", message, "Check that it is the right file.")


def cannot_honour(setting: str, path: Path, tool: str) -> BadInput:
    return BadInput(
        "unsupported-setting",
        f"{path}: tfsetup cannot follow `{setting}`, which bears on the packages",
        f"Remove it. Or let {tool} install the packages, and then run:  tfsetup install --hooks-only",
    )


def with_login_from(url: str, prefix: str) -> str:
    """uv and Poetry take an index's login from variables that are named after it."""
    prefix = re.sub(r"[^A-Z0-9]", "_", prefix.upper())
    user, password = (
        f"${{{name}}}" if os.environ.get(name) else "" for name in (f"{prefix}_USERNAME", f"{prefix}_PASSWORD")
    )
    if "@" in url or not (user or password):
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def requirement_line(name: str, extras: Iterable[str], versions: str = "", url: str = "", marker: str = "") -> str:
    line = f"{name}[{','.join(extras)}]" if extras else name
    line += f" @ {url}" if url else versions
    return f"{line} ; {marker}" if marker else line


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    if "://" not in repository:  # as in git@host:owner/name.git
        repository = f"ssh://{repository.removeprefix('git+').replace(':', '/', 1)}"
    url = f"git+{repository.removeprefix('git+')}"
    return in_subdirectory(f"{url}@{revision}" if revision else url, subdirectory)


def in_subdirectory(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def located_line(name: str, extras: Iterable[str], location: str, marker: str, *, editable: bool) -> str:
    """For a URL or a path."""
    if editable and "://" not in location:
        return f"-e {requirement_line(location, extras, marker=marker)}"
    return requirement_line(name, extras, url=location, marker=marker)


def all_of(markers: Iterable[str | None]) -> str:
    given = [marker for marker in markers if marker]
    return given[0] if len(given) == 1 else " and ".join(f"({marker})" for marker in given)
