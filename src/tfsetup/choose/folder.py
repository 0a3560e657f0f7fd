"""A project's folder as an input: when it is read, and what has become of its lines."""

import dataclasses
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.state import VenvState
from tfsetup.model.errors import BadInput
from tfsetup.model.facts import ProjectFacts
from tfsetup.model.hints import FolderRecord, Hints, Loosened
from tfsetup.model.redact import without_credentials
from tfsetup.model.request import Request
from tfsetup.model.requirement import TENSORFLOW_BUILDS, contradicts, local_path, name_of, url_of, without_version
from tfsetup.request.found import FoundFile, read_leniently
from tfsetup.request.options import InstallOptions, with_folder_lines, without_folder_lines
from tfsetup.scan.folder import read_folder
from tfsetup.scan.hints import hints_from
from tfsetup.scan.needs import Needs, is_provided

_NO_LIST_OF_PACKAGES = ("malformed-file", "not-text", "file-too-large", "too-many-requirements")


@dataclass(frozen=True)
class Folder:
    facts: ProjectFacts
    needs: Needs
    file: FoundFile
    record: FolderRecord
    own: frozenset[str] = frozenset()  # the packages that the user names. The folder has no say about them
    unbuildable: tuple[str, ...] = ()
    setbacks: int = 0  # failed builds, and packages that the index lacks
    loosened: dict[str, Loosened] = field(default_factory=dict)

    @property
    def written_lines(self) -> list[str]:
        """The file's requirements and constraints, as far as they count."""
        request, ignored = self.file.request, self.own.union(self.record.unwanted)
        return [line for line in (*request.requirements, *request.constraints) if name_of(line) not in ignored]

    @property
    def inferred_lines(self) -> list[str]:
        """For the imports that no other line provides for, whether they are installed or not."""
        requirements = self.file.request.requirements
        # A package that was given up is not tried again, but another one with the same modules may be.
        tried = {name_of(line) for line in requirements if not url_of(line)}.union(self.record.unwanted)
        named = self.own.union(name_of(line) for line in requirements if self.now(line))
        return [line for name, line in self.needs.lines.items() if name not in tried and not is_provided(name, named)]

    @property
    def left_out(self) -> list[str]:
        """A file with hashes is meant to be complete, so nothing without one joins it."""
        has_hashes = self.file.request.sources.hashes
        return [line for line in self.inferred_lines if has_hashes or name_of(line) in self.needs.only_for_side_scripts]

    @property
    def added_lines(self) -> list[str]:
        left_out = self.left_out
        return [line for line in self.inferred_lines if line not in left_out]

    @property
    def names(self) -> frozenset[str]:
        return frozenset({*map(name_of, self.file.request.requirements), *self.needs.lines, *self.record.unwanted})

    @property
    def digest(self) -> str:
        lines = map(without_credentials, (*self.file.request.requirements, *self.file.request.constraints))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]

    def added_to(self, request: Request, options: InstallOptions) -> Request:
        """The folder's lines of today replace those of the last install."""
        file, written, added = self.file.request, set(self.written_lines), self.added_lines
        requirements = [line for line in file.requirements if line in written] + added
        found = replace(
            file,
            requirements=tuple(dict.fromkeys(filter(None, map(self.now, requirements)))),
            constraints=tuple(line for line in file.constraints if line in written and line not in self.loosened),
        )
        # The lines of a file that the user named are remembered as the user's own.
        lines = filter(None, map(self.now, added)) if options.loose_file else found.requirements + found.constraints
        record = replace(
            self.record,
            digest=self.digest,
            lines=tuple(sorted(map(without_credentials, lines))),
            loosened={without_credentials(line): change for line, change in self.loosened.items()},
        )
        return replace(with_folder_lines(without_folder_lines(request, options), found), folder=record)

    @property
    def absent(self) -> set[str]:
        """The packages that the code imports, and that are left out on purpose or have been given up."""
        dropped = (line for line in (*self.written_lines, *self.added_lines) if not self.now(line))
        given_up = (line for line in dropped if self.loosened[line].reason)
        return {*map(name_of, (*self.left_out, *given_up)), *self.record.unwanted} - self.own

    def now(self, line: str) -> str:
        """What stands for the line. Empty if it is dropped."""
        return self.loosened[line].line if line in self.loosened else line

    def is_imported(self, line: str) -> bool:
        return name_of(line) in TENSORFLOW_BUILDS or is_provided(name_of(line), self.needs.lines)

    def with_changes(self, changes: dict[str, Loosened]) -> "Folder":
        return dataclasses.replace(self, loosened=self.loosened | changes)


def open_folder(path: Path | None, options: InstallOptions, state: VenvState, merged: Request) -> tuple[Folder, Hints]:
    """Without a `path`, it has only the files that --loosen is about."""
    facts = read_folder(path) if path else ProjectFacts(Path.cwd())
    own = without_folder_lines(merged, options)
    record = _record_for(options, own)
    file = options.loose_file or _read_file(facts, record)
    names = frozenset(map(name_of, own.requirements))
    if not TENSORFLOW_BUILDS.isdisjoint(names):
        names |= TENSORFLOW_BUILDS
    folder = Folder(facts, Needs(facts.scripts), file, record, names)
    kept = _remembered(folder, options, state)
    overruled = {line: _overruled(line, folder, own, options, state) for line in folder.written_lines}
    folder = folder.with_changes(kept | {line: change for line, change in overruled.items() if change})
    return folder, _hints(folder, own, options, state)


def _hints(folder: Folder, own: Request, options: InstallOptions, state: VenvState) -> Hints:
    """Without those that the options or the venv overrule."""
    lines = (*own.requirements, *folder.written_lines)
    hints = hints_from(folder.facts, folder.needs, lines)
    if options.upgrade or own.tensorflow == "":
        unsuitable = frozenset() if own.tensorflow == "" else hints.unsuitable
        hints = replace(hints, release=None, days={}, unsuitable=unsuitable)
    keeps_keras = state.installed_release and not options.upgrade and options.request.tensorflow is None
    needs_keras_3 = any(name_of(line) == "keras" and contradicts(line, "<3") for line in lines)
    is_decided = keeps_keras or needs_keras_3 or own.keras or own.legacy_keras is not None
    return replace(hints, keras_2=False) if is_decided else hints


def _record_for(options: InstallOptions, own: Request) -> FolderRecord:
    record = own.folder or FolderRecord()
    of_project = options.project.request if options.project else Request()
    has_named_files = (
        options.has_files or options.request.listed or of_project.listed or "requirements" in of_project.project_keys
    )
    unwanted = tuple(sorted({*record.unwanted, *map(name_of, options.without)}))
    return replace(record, unwanted=unwanted, finds_file=record.finds_file and not has_named_files)


def _remembered(folder: Folder, options: InstallOptions, state: VenvState) -> dict[str, Loosened]:
    """A line that has failed is not tried again, until something changes that it may have failed through."""
    manifest, given = state.manifest, options.request
    if manifest is None or manifest.state == "failed" or options.upgrade or folder.record.digest != folder.digest:
        return {}
    asked = (given.tensorflow, given.python, options.index_url and without_credentials(options.index_url))
    had = (manifest.request.tensorflow, state.python, manifest.index_url)
    if any(new not in (None, old) for new, old in zip(asked, had, strict=True)):
        return {}
    lines = (*folder.written_lines, *folder.needs.lines.values())
    return {line: change for line in lines if (change := folder.record.loosened.get(without_credentials(line)))}


def _read_file(facts: ProjectFacts, record: FolderRecord) -> FoundFile:
    name = facts.dependency_file
    if name is None or not record.finds_file:
        return FoundFile()
    try:
        return read_leniently(facts.folder, [facts.folder / name], is_confined=True)
    except BadInput as error:
        # A table may tie packages to an index, and a file that was followed before has its packages in the venv.
        if error.code not in _NO_LIST_OF_PACKAGES or name.endswith((".toml", "Pipfile")) or record.lines:
            error.steps.append("To go on without it, name another file with -r.")
            raise
        return FoundFile(problem=f"The dependency file is passed over: {error.summary}.")


def _overruled(line: str, folder: Folder, own: Request, options: InstallOptions, state: VenvState) -> Loosened | None:
    """The options win over the file. So does the venv, but for what the file itself has put there."""
    name, path = name_of(line), local_path(url_of(line))
    if path and not os.path.exists(path):
        return Loosened("", "its path does not exist")
    if not folder.file.may_change(line):
        return None
    if name in TENSORFLOW_BUILDS and own.tensorflow is not None:
        is_against = contradicts(line, own.tensorflow)
        return Loosened(without_version(line), "--tf asks for another release") if is_against else None
    version = None if options.upgrade else _own_version(name, folder.record, state)
    if version and contradicts(line, f"=={version}"):
        kept = without_version(line) if name in TENSORFLOW_BUILDS else f"{name}=={version}"
        return Loosened(kept, f"the venv keeps its {version} until --upgrade")
    return None


def _own_version(name: str, record: FolderRecord, state: VenvState) -> str | None:
    """That of the venv's release or of a package that the user installed, unless the file has chosen it."""
    names = TENSORFLOW_BUILDS if name in TENSORFLOW_BUILDS else {name}
    followed = set(record.lines) - {change.line for change in record.loosened.values()}
    if any(name_of(line) in names and line != without_version(line) for line in followed):
        return None
    if name in TENSORFLOW_BUILDS:
        return state.installed_release
    is_the_users = name in state.packages and not (state.manifest and name in state.manifest.added)
    return state.packages[name].version if is_the_users else None
