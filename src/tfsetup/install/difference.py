"""Which packages have to be added, removed or reinstalled, so that a venv matches a lock."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from tfsetup.environment.state import VenvState
from tfsetup.model.redact import without_credentials
from tfsetup.packages.direct_url import came_from, has_changed_folder, same_place
from tfsetup.packages.installed import Package, damaged_files
from tfsetup.packages.lock import Lock, LockEntry, not_among
from tfsetup.packages.ownership import InstalledConstraints, fault_of


@dataclass(frozen=True)
class Difference:
    coming: tuple[LockEntry, ...]  # new, or in another version, or from another place
    again: dict[LockEntry, str]  # these have the right version, and each has its fault
    staying: tuple[LockEntry, ...]
    going: tuple[str, ...]

    def describe(self, packages: Mapping[str, Package]) -> Iterator[str]:
        yield from (f"remove {packages[name]}" for name in self.going)
        for entry in self.coming:
            source = entry.version or without_credentials(entry.url or "")
            present = find_package(entry, packages)
            if present is None:
                yield f"add {entry.name or 'editable'} {source}"
            elif present.version != source:  # otherwise only its Python changes
                yield f"{present} -> {source}"
        yield from (f"reinstall {entry.name or entry.url}, which {fault}" for entry, fault in self.again.items())


def find_package(entry: LockEntry, packages: Mapping[str, Package]) -> Package | None:
    if entry.name:
        return packages.get(entry.name)
    return next((package for package in packages.values() if same_place(package.url, entry.url)), None)


def damaged_entries(entries: Iterable[LockEntry], packages: Mapping[str, Package]) -> list[LockEntry]:
    found = ((entry, find_package(entry, packages)) for entry in entries)
    return [entry for entry, package in found if package and damaged_files(package, packages.values())]


def difference(
    lock: Lock, state: VenvState, recorded: tuple[LockEntry, ...], installed: InstalledConstraints, *, new_python: bool
) -> Difference:
    """`recorded` is the lock of the last install. For a new Python, every package is installed again."""
    coming, staying, again, present = [], [], {}, set()
    from_elsewhere = _with_other_source(lock, recorded, state.packages)
    for entry in lock.entries:
        package = find_package(entry, state.packages)
        name = package.name if package else entry.name
        present.add(name)
        if name in installed.restored or entry.name in installed.direct_url:
            continue
        if package is None or new_python or not _is_that_version(package, entry):
            coming.append(entry)
        elif entry in from_elsewhere:
            again[entry] = "has another hash or source now"
        elif fault := fault_of(package, state.packages, state.manifest):
            again[entry] = fault
        else:
            staying.append(entry)
    for url in installed.displaced.values():
        if not any(same_place(url, entry.url) for entry in coming):
            coming.append(LockEntry(f"-e {url}", None, None, url, ()))
    going = sorted(installed.to_remove & state.packages.keys() - present)
    return Difference(tuple(coming), again, tuple(staying), tuple(going))


def _with_other_source(lock: Lock, recorded: tuple[LockEntry, ...], packages: Mapping[str, Package]) -> list[LockEntry]:
    """The entries whose installed package came from other files than the lock names."""
    known = {entry.name or entry.url for entry in recorded} | {tie.package for tie in lock.metadata.sources.ties}
    found = []
    for entry in not_among(lock.entries, recorded):
        package = find_package(entry, packages)
        # If the user installed it from an index, only its version is known, so it counts as the same.
        if (
            package
            and not package.conda_name
            and ((entry.name or entry.url) in known or (entry.version and package.url))
        ):
            found.append(entry)
    return found


def _is_that_version(package: Package, entry: LockEntry) -> bool:
    if not entry.version:
        return came_from(package, entry) and not has_changed_folder(package)
    try:
        return Version(package.version) == Version(entry.version)
    except InvalidVersion:
        return False


def locked_versions(lock: Lock, packages: Mapping[str, Package], installed: InstalledConstraints) -> dict[str, str]:
    """The versions that `packages` have for the lock's entries."""
    found = filter(None, (find_package(entry, packages) for entry in lock.entries))
    return {package.name: package.version for package in found if package.name not in installed.direct_url}


def stack_changes(entries: Sequence[LockEntry], state: VenvState) -> list[str]:
    """A line for each change to the private stack."""
    lines = [
        f"remove {package}" for name, package in state.stack.items() if name not in {entry.name for entry in entries}
    ]
    for entry in entries:
        present = state.stack.get(entry.name or "")
        if present is None:
            lines.append(f"add {entry.name} {entry.version} to TensorFlow's own stack")
        elif present.version != entry.version:
            lines.append(f"{present} -> {entry.version}")
        elif fault := fault_of(present, state.stack, state.manifest):
            lines.append(f"reinstall {present.name}, which {fault}")
    return lines
