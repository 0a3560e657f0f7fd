"""Reads a dependency file that nobody has vouched for. A line that is no requirement is set aside."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tfsetup.model.errors import BadInput
from tfsetup.model.redact import redact
from tfsetup.model.request import Request
from tfsetup.model.requirement import name_of, url_of
from tfsetup.request.requirements import Origin, RequirementList

_PIP_LIST = re.compile(r"\s*Package +Version\b|-+ +-+")
_LOOSE_PIN = re.compile(r"^([A-Za-z][\w.-]*)(?:\s+|\s*=\s*)([0-9][\w.+*]*)$")


@dataclass(frozen=True)
class FoundFile:
    name: str | None = None
    request: Request = field(default_factory=Request)
    unreadable: tuple[str, ...] = ()  # its lines that are no requirements
    problem: str = ""  # why it was not read

    def may_change(self, line: str) -> bool:
        """Never a line with a hash, or one that is tied to a source."""
        sources = self.request.sources
        is_tied = url_of(line) or any(tie.package == name_of(line) for tie in sources.ties)
        return not is_tied and line not in sources.hashes


@dataclass
class _LenientList(RequirementList):
    is_confined: bool = False
    unreadable: list[str] = field(default_factory=list)

    def add_file(self, path: Path, *, as_constraint: bool = False) -> None:
        """The lines of a file elsewhere would go to the index as names of packages."""
        if self.is_confined and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.start)):
            message = f"the dependency file includes {path}, which leads out of the project's folder"
            raise BadInput("bad-path", message, "To follow it, name the dependency file with -r.")
        super().add_file(path, as_constraint=as_constraint)

    def _refuse_listing(self, text: str, path: Path) -> None:
        """pip's can be read. conda's names packages that mean something else on an index."""
        try:
            if not _PIP_LIST.match(text):
                super()._refuse_listing(text, path)
        except BadInput as error:
            raise BadInput("malformed-file", error.message, error.steps) from None

    def _add_line(self, line: str, origin: Origin) -> None:
        if _PIP_LIST.match(line):
            return
        try:
            super()._add_line(_LOOSE_PIN.sub(r"\1==\2", line), origin)
        except BadInput as error:
            # Without a hash or an option, packages could come from elsewhere than the file says.
            if error.code != "bad-requirement" or line.startswith("-") or "--hash" in line:
                raise
            self.unreadable.append(ascii(redact(line)[:200])[1:-1])


def read_leniently(
    folder: Path, files: Iterable[Path], extras: Iterable[str] = (), *, is_confined: bool = False
) -> FoundFile:
    """Relative paths in the files start from `folder`. If confined, they include no file outside it."""
    wanted, files = _LenientList(tuple(extras), start=folder, is_confined=is_confined), list(files)
    for file in files:
        wanted.add_file(file)
    name = ", ".join(Path(os.path.relpath(file, folder)).as_posix() for file in files)
    return FoundFile(name, wanted.as_request(), tuple(wanted.unreadable))
