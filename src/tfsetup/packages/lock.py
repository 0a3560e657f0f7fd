"""The lock: a requirements file with hashes that pip can install too, under a header that says what it is for."""

import dataclasses
import re
import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Literal

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tfsetup.accelerators.cuda.wheels import cuda_family
from tfsetup.model.base import Dotted, Value, decode, parse_json
from tfsetup.model.errors import BadInput
from tfsetup.model.plan import CONDA_PATH, Backend, CondaFile, Plan
from tfsetup.model.redact import without_credentials, without_login
from tfsetup.model.request import Request, Sources
from tfsetup.model.requirement import URL, is_marker, logical_lines
from tfsetup.system.files import read_user_text

_FORMAT: Final = 3
_HEADER = "# tfsetup-lock: "
_STACK_HEADER = "# tfsetup-stack: TensorFlow's own NVIDIA wheels"
# pip would put everything into one folder, so a wheel that another entry would overwrite is hidden from it.
# So is a conda package: on an index, its name may be anyone's.
HIDDEN = "#| "
_FIX = "Use the tfsetup/lock.txt of a venv that tfsetup installed. For other lists of packages, use -r."
_NAME = r"(?P<name>[A-Za-z0-9][A-Za-z0-9._-]*)(\[[\w,.-]*\])?"
_URL = rf"(?P<url>{URL})"
_PIN = rf"{_NAME}==(?P<version>[\w.+!-]+)( --conda=(?P<conda>{CONDA_PATH}))?"
_FORMS = [re.compile(form) for form in (_PIN, rf"{_NAME} @ {_URL}", rf"(-e )?{_URL}")]
_HASH = re.compile(r"(?:sha\d{3}:[0-9a-f]{64,128}|md5:[0-9a-f]{32})\b")
_CONTINUATION = re.compile(r"\\[ \t]*\n")


class LockMetadata(Value, frozen=True):
    format: Literal[1, 2, 3]  # 2 has a private stack, and 3 has ties, overrides, `keras` and conda packages
    backend: Backend
    tensorflow: str
    python: Dotted
    platform: str
    explicit_cpu: bool = False
    tensorboard: bool | None = None
    legacy_keras: bool | None = None
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    sources: Sources = Sources()
    only_wheels: bool | None = None
    qualified: bool = True
    keras: Literal[2, 3] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9]+(\.[0-9]+){2}((rc|\.post|\.dev)[0-9]+)?", self.tensorflow):
            raise ValueError("`tensorflow` must be a release such as 2.19.1")


@dataclass(frozen=True)
class LockEntry:
    requirement: str
    name: str | None  # None for an editable
    version: str | None  # None for a URL
    url: str | None
    hashes: tuple[str, ...]
    marker: str = ""  # only in a project's lock, which serves many kinds of machine
    conda: str = ""  # for a stack's package from conda-forge, its path in the channel

    @property
    def text(self) -> str:
        line = f"{self.requirement} ; {self.marker}" if self.marker else self.requirement
        return " \\\n    ".join([line, *(f"--hash={digest}" for digest in self.hashes)])

    def is_same_as(self, other: "LockEntry") -> bool:
        """By hash, commit or path. One list of hashes may be the longer, since an index can gain wheels."""
        if (self.name, self.version, self._place) != (other.name, other.version, other._place):
            return False
        own, others = set(self.hashes), set(other.hashes)
        return own <= others or others <= own

    @property
    def _place(self) -> str | None:
        return self.url and without_login(self.url)


@dataclass(frozen=True)
class Lock:
    """What one venv gets. An install takes no other form: a project's lock or a bundle first gives one of these."""

    metadata: LockMetadata
    entries: tuple[LockEntry, ...]  # for site-packages
    stack: tuple[LockEntry, ...] = ()  # for the private stack
    notes: tuple[str, ...] = field(default=(), compare=False)  # on how it was resolved; they are not stored

    @property
    def versions(self) -> dict[str, str]:
        return pinned_versions(self.entries)

    @property
    def stack_versions(self) -> dict[str, str]:
        return pinned_versions(self.stack)

    @property
    def text(self) -> str:
        fields = msgspec.to_builtins(replace(self.metadata, format=_FORMAT))
        fields["sources"] = msgspec.to_builtins(replace(self.metadata.sources.without_credentials(), hashes={}))
        header = _HEADER + msgspec.json.encode(fields).decode()
        usage = "# Install it with: tfsetup install --lock FILE"
        return f"{header}\n{usage}\n{without_credentials(as_requirements(self.entries) + self._stack_text())}"

    def _stack_text(self) -> str:
        taken = {cuda_family(name) or name for name in self.versions}
        lines = [f"{_STACK_HEADER}\n"] if self.stack else []
        for entry in self.stack:
            is_taken = (cuda_family(entry.name or "") or entry.name) in taken
            lines.append(textwrap.indent(f"{entry.text}\n", HIDDEN if is_taken or entry.conda else ""))
        return "".join(lines)

    def with_private_stack(self, names: Collection[str]) -> "Lock":
        """Format 1 has the stack among the other entries. It stays there too where a requirement may need it."""
        if self.stack:
            return self
        stack = tuple(entry for entry in self.entries if entry.name in names)
        others = tuple(entry for entry in self.entries if entry not in stack)
        return Lock(self.metadata, self.entries if self.metadata.requirements else others, stack)


def conda_entry(name: str, version: str, file: CondaFile) -> LockEntry:
    requirement = f"{name}=={version} --conda={file.path}"
    return LockEntry(requirement, name, version, None, (f"sha256:{file.sha256}",), conda=file.path)


def pinned_versions(entries: Iterable[LockEntry]) -> dict[str, str]:
    return {entry.name: entry.version for entry in entries if entry.name and entry.version}


def not_among(entries: Iterable[LockEntry], recorded: Iterable[LockEntry]) -> list[LockEntry]:
    """The entries that stand for other files than any of those `recorded`."""
    known = {entry.name or entry.url: entry for entry in recorded}
    return [entry for entry in entries if not ((old := known.get(entry.name or entry.url)) and entry.is_same_as(old))]


def metadata_of(plan: Plan, request: Request) -> LockMetadata:
    return LockMetadata(
        format=_FORMAT,
        backend=plan.backend,
        tensorflow=plan.tensorflow,
        python=plan.python,
        platform=plan.platform,
        explicit_cpu=request.target == "cpu",
        tensorboard=request.tensorboard,
        legacy_keras=request.legacy_keras,
        requirements=tuple(map(without_credentials, plan.requirements)),
        constraints=tuple(map(without_credentials, request.constraints)),
        sources=request.sources,
        only_wheels=request.only_wheels,
        qualified=plan.qualified,
        keras=request.keras,
    )


def as_requirements(entries: Iterable[LockEntry]) -> str:
    return "".join(f"{entry.text}\n" for entry in entries)


def parse_entries(text: str, source: str, fix: str = _FIX) -> tuple[LockEntry, ...]:
    """Most of a lock is hashes, and every install reads it. So they are split off before a line is parsed."""
    entries, next_number = [], 1
    for whole in _CONTINUATION.sub("\v", text).split("\n"):
        number, next_number = next_number, next_number + 1 + whole.count("\v")
        start, _, rest = whole.replace("\v", " ").partition("--hash=")
        for _, line in logical_lines(start):
            requirement, _, marker = (part.strip() for part in line.partition(" ; "))
            match = next(filter(None, (form.fullmatch(requirement) for form in _FORMS)), None)
            hashes = tuple(_HASH.findall(rest))
            if match is None or len(hashes) < whole.count("--hash=") or not is_marker(marker):
                raise BadInput("malformed-file", f"{source}, line {number}: {line[:80]!r} is not a pinned package", fix)
            parts = match.groupdict()
            name = canonicalize_name(parts["name"]) if "name" in parts else None
            version, url, conda = parts.get("version"), parts.get("url"), parts.get("conda") or ""
            entries.append(LockEntry(requirement, name, version, url, hashes, marker, conda))
    return tuple(entries)


def parse_stored_entries(text: str, source: str, fix: str) -> tuple[LockEntry, ...]:
    """Those of a part of a lock file, in which every version has a hash."""
    entries = parse_entries(re.sub(rf"(?m)^{re.escape(HIDDEN)}", "", text), source, fix)
    if bare := [entry.requirement for entry in entries if entry.version and not entry.hashes]:
        raise BadInput("malformed-file", f"{source} has no hash for {bare[0]}", fix)
    return entries


def without_markers(entries: Iterable[LockEntry]) -> tuple[LockEntry, ...]:
    return tuple(dataclasses.replace(entry, marker="") for entry in entries)


def read_lock(path: Path) -> Lock:
    text = read_user_text(path, "lock")
    header = re.search(rf"(?m)^\s*{_HEADER}(.*)$", text)
    if header is None:
        raise BadInput("malformed-file", f"{path} is not a tfsetup lock: it has no `{_HEADER.strip()}` line", _FIX)
    metadata = decode(
        parse_json(header[1], f"the header of {path}", _FIX), LockMetadata, str(path), _FIX, newest=_FORMAT
    )
    main, _, stack_text = text.partition(_STACK_HEADER)
    entries = parse_stored_entries(main, str(path), _FIX)
    stack = parse_stored_entries(stack_text, f"the stack in {path}", _FIX)
    return Lock(metadata, without_markers(entries), without_markers(stack))
