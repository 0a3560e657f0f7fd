"""tfsetup.lock: a project's packages for every platform, Python and accelerator, and its CUDA stacks.

It is a requirements file with hashes and markers, so pip and uv can install its CPU packages too.
"""

import functools
import itertools
import os
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Final, Literal, NamedTuple
from urllib.parse import quote, unquote

import msgspec

from tfsetup.model.base import Capability, Dotted, Value, decode, parse_json
from tfsetup.model.errors import BadInput, Command
from tfsetup.model.machine import platform_named
from tfsetup.model.plan import Backend, Plan
from tfsetup.model.redact import without_credentials
from tfsetup.model.request import Sources
from tfsetup.model.requirement import FILE_URL, holds_on, path_of
from tfsetup.packages.lock import (
    HIDDEN,
    LockEntry,
    as_requirements,
    parse_stored_entries,
    pinned_versions,
    without_markers,
)
from tfsetup.system.files import read_user_text


class Variant(NamedTuple):
    platform: str
    python: str
    backend: Backend  # in a marker, a GPU's is an `extra`


def holds_for(marker: str, variant: Variant) -> bool:
    return holds_on(marker, variant.platform, variant.python, "" if variant.backend == "cpu" else variant.backend)


@functools.cache
def marker_for(chosen: frozenset[Variant], everything: frozenset[Variant]) -> str:
    """A short marker that holds for `chosen`, and for no other of `everything`."""
    matches = {term: {variant for variant in everything if holds_for(term, variant)} for term in _terms(everything)}
    usable = {term: matched for term, matched in matches.items() if matched <= chosen}
    terms, rest = [], set(chosen)
    while rest:
        best = min(usable, key=lambda term: (-len(usable[term] & rest), term.count(" and "), term))
        terms.append(best)
        rest -= usable[best]
    return terms[0] if len(terms) == 1 else " or ".join(f"({term})" if " and " in term else term for term in terms)


def _terms(variants: Collection[Variant]) -> Iterator[str]:
    """Each way to join a condition on the platform, one on the Python, and one on the accelerator."""
    platforms = {""}
    for variant in variants:
        names = platform_named(variant.platform).markers
        system = f"sys_platform == '{names['sys_platform']}'"
        platforms |= {
            system,
            system.replace("==", "!="),
            f"{system} and platform_machine == '{names['platform_machine']}'",
        }
    pythons = {
        "",
        *(f"python_version {sign} '{variant.python}'" for variant in variants for sign in ("==", ">=", "<=")),
    }
    gpus = sorted({variant.backend for variant in variants} - {"cpu"})
    backends = {"", *(f"extra == '{gpu}'" for gpu in gpus), " and ".join(f"extra != '{gpu}'" for gpu in gpus)}
    for conditions in itertools.product(platforms, pythons, backends):
        yield " and ".join(filter(None, conditions))


def variant_of(plan: Plan) -> Variant:
    return Variant(plan.platform, plan.python, plan.backend)


FORMAT: Final = 2
HEADER = "# tfsetup-project-lock: "
RENEW = Command("Renew it", ("lock",))
_STACK_HEADER = "# tfsetup-stack: "
_ROOT = "file://${PROJECT_ROOT}"  # uv gives that variable the working folder
_FIX = "Restore it from version control, or make it again with `tfsetup lock`."
_Platform = Annotated[str, msgspec.Meta(pattern=r"^(linux|macos|windows)-\w+\Z")]


class LockedRequest(Value, frozen=True, omit_defaults=True):
    """The settings of a project that affect its packages. The lock is stale once they change."""

    tf: str | None = None
    python: Dotted | None = None
    python_range: str | None = None
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    tensorboard: bool = True
    legacy_keras: bool = False
    keras: Literal[2, 3] | None = None
    only_wheels: bool = False
    allow_unsupported: bool = False
    cpu_only: bool = False
    platforms: tuple[str, ...] = ()
    local: dict[str, str] = {}  # a digest of what each local wheel or folder requires
    sources: Sources = Sources()  # only its rules


class Header(Value, frozen=True):
    format: Literal[1, 2]  # 2 has `sources` and `keras`
    tensorflow: Annotated[str, msgspec.Meta(pattern=r"^[0-9][0-9a-z.]*\Z")]
    variants: dict[_Platform, dict[Backend, tuple[Dotted, ...]]]  # the Pythons
    pins: int  # how many lines it has, so that a file that was cut short is noticed
    request: LockedRequest


class StackHeader(Value, frozen=True):
    name: str
    platform: _Platform
    pythons: tuple[Dotted, ...]
    capabilities: tuple[Capability, ...]


@dataclass(frozen=True)
class LockedStack:
    header: StackHeader
    entries: tuple[LockEntry, ...]

    @property
    def versions(self) -> dict[str, str]:
        return pinned_versions(self.entries)


@dataclass(frozen=True)
class ProjectLock:
    path: Path  # local paths start from its folder
    header: Header
    entries: tuple[LockEntry, ...]  # each with a marker for the variants that have it
    stacks: tuple[LockedStack, ...] = ()

    @property
    def variants(self) -> list[Variant]:
        return [
            Variant(platform, python, backend)
            for platform, backends in self.header.variants.items()
            for backend, pythons in backends.items()
            for python in pythons
        ]

    def entries_for(self, variant: Variant) -> tuple[LockEntry, ...]:
        return without_markers(entry for entry in self.entries if holds_for(entry.marker, variant))

    @property
    def text(self) -> str:
        parts = [
            "# Written by `tfsetup lock`. Check it in, and install it with: tfsetup install\n",
            f"{HEADER}{msgspec.json.encode(self.header).decode()}\n",
            without_credentials(with_relative_paths(as_requirements(self.entries), self.path.parent)),
        ]
        for stack in self.stacks:
            parts.append(f"{_STACK_HEADER}{msgspec.json.encode(stack.header).decode()}\n")
            parts.append(textwrap.indent(as_requirements(stack.entries), HIDDEN))  # or pip would install every stack
        return "".join(parts)


def with_relative_paths(text: str, folder: Path) -> str:
    """Relative paths mean the same in every copy of the project."""

    def relative(match: re.Match[str]) -> str:
        try:
            path = Path(os.path.relpath(path_of(match[0]), folder)).as_posix()
        except ValueError:  # on another drive
            return match[0]
        return _ROOT if path == "." else f"{_ROOT}/{quote(path)}"

    return FILE_URL.sub(relative, text)


def with_absolute_paths(text: str, folder: Path) -> str:
    def absolute(match: re.Match[str]) -> str:
        return Path(os.path.abspath(folder / unquote(match[1].lstrip("/")))).as_uri()

    return re.sub(rf"{re.escape(_ROOT)}([^\s\[#]*)", absolute, text)


def read_project_lock(path: Path) -> ProjectLock:
    text = read_user_text(path, "lock")
    if re.search(r"(?m)^<{7} ", text):
        raise BadInput("malformed-file", f"{path} has a merge conflict", RENEW)
    main, *sections = text.split(_STACK_HEADER)
    found = re.search(rf"(?m)^{HEADER}(.*)$", main)
    if found is None:
        raise BadInput("malformed-file", f"{path} is not a project's lock: it has no `{HEADER.strip()}` line", _FIX)
    header = decode(parse_json(found[1], f"the header of {path}", _FIX), Header, str(path), _FIX, newest=FORMAT)
    entries = parse_stored_entries(with_absolute_paths(main, path.parent), str(path), _FIX)
    stacks = tuple(_parse_stack(section, path) for section in sections)
    if (count := count_pins(entries, stacks)) != header.pins:
        raise BadInput("malformed-file", f"{path} has {count} pins, and was written with {header.pins}", _FIX)
    return ProjectLock(path, header, entries, stacks)


def count_pins(entries: tuple[LockEntry, ...], stacks: Iterable[LockedStack]) -> int:
    return len(entries) + sum(len(stack.entries) for stack in stacks)


def _parse_stack(section: str, path: Path) -> LockedStack:
    first, _, rest = section.partition("\n")
    header = decode(parse_json(first, f"a stack's header in {path}", _FIX), StackHeader, str(path), _FIX)
    return LockedStack(header, parse_stored_entries(rest, str(path), _FIX))
