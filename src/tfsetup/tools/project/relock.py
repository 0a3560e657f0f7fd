"""`tfsetup lock` from start to end: what stays from before, the new lock on disk, and what has changed."""

import dataclasses
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tfsetup.detect.machine import detect_machine
from tfsetup.environment.managed import find_managed_project
from tfsetup.model.base import Value, numbers, span
from tfsetup.model.errors import BadInput, Command, TfsetupError
from tfsetup.model.plan import Backend
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest, RejectedRecord, rejected_record
from tfsetup.model.requirement import OFFICIAL_BUILDS
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.project_lock import ProjectLock, StackHeader, read_project_lock
from tfsetup.packages.uv import Uv
from tfsetup.request.locked import refuse_stale_lock
from tfsetup.request.options import InstallOptions, Project
from tfsetup.request.project import find_project, venv_of
from tfsetup.system.files import write_by_rename
from tfsetup.tools.project.lock import Locked, LockJob, lock_project

_LONGEST_CAUSE = 400


class LockSummary(Value, frozen=True):
    file: Path
    changed: bool
    tensorflow: str
    platforms: dict[str, dict[Backend, tuple[str, ...]]]  # the Pythons for each accelerator
    stacks: tuple[StackHeader, ...]
    changes: tuple[str, ...] = ()
    rejected: tuple[RejectedRecord, ...] = ()
    warnings: tuple[str, ...] = ()


def require_project() -> Project:
    """Without its lock, which may be damaged."""
    project = find_project(with_lock=False)
    if project is None:
        message = "there is no pyproject.toml with [tool.tfsetup] here"
        raise BadInput("no-project", message, Command("Write that table", ("init",)))
    if project.hooks_only:
        message = f"{project.file} has hooks-only = true, so another tool locks its packages"
        managed = find_managed_project(project.file.parent)
        own = Command("Give the packages to tfsetup", ("init", "--no-hooks-only"))
        raise BadInput("usage", message, [managed.command(f"With {managed.name}", "lock")] if managed else [own])
    return project


def check_lock(project: Project) -> LockSummary:
    if not project.lock_file.exists():
        raise BadInput("lock-stale", f"there is no {project.lock_file}", Command("Write it", ("lock",)))
    lock = read_project_lock(project.lock_file)
    refuse_stale_lock(dataclasses.replace(project, lock=lock))
    return _summary(lock, changed=False)


def relock(project: Project, options: InstallOptions, upgrading: Collection[str], progress: Progress) -> LockSummary:
    """`options` has the index, the cache and --upgrade. Versions stay, as they are in the last lock or in the venv."""
    old = _previous_lock(project, progress)
    venv = venv_of(project, None)
    manifest = venv.read_manifest() if venv.exists else None
    names = frozenset(map(canonicalize_name, upgrading))
    if old:
        _refuse_unknown_packages(names, old)
    index_url = options.index_url or project.index_url or (manifest.index_url if manifest else None)
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as cache:
        uv = Uv(load_index_settings(index_url), Path(cache) if options.no_cache else options.cache_dir, progress)
        job = LockJob(project, detect_machine(), uv, upgrades_release=True)
        if not options.upgrade:
            job = _keeping_versions(job, old, manifest, names)
        locked = lock_project(job)
    changed = old is None or old.text != locked.lock.text
    if changed:
        write_by_rename(project.lock_file, locked.lock.text)
    return replace(
        _summary(locked.lock, changed=changed),
        changes=tuple(_changes(old, locked.lock)) if old else (),
        rejected=tuple(rejected_record(rejection) for rejection in locked.rejections if rejection.code != "excluded"),
        warnings=(*locked.warnings, *_left_out(locked)),
    )


def _refuse_unknown_packages(names: frozenset[str], lock: ProjectLock) -> None:
    if unknown := names - {entry.name for entry in lock.entries} - OFFICIAL_BUILDS:
        raise BadInput("usage", f"--upgrade-package {min(unknown)}: the lock has no such package", "Check the name.")


def _keeping_versions(
    job: LockJob, old: ProjectLock | None, manifest: Manifest | None, names: frozenset[str]
) -> LockJob:
    """All but those of `names`."""
    release = manifest.plan.tensorflow if manifest else None
    if old:
        release = old.header.tensorflow
    upgrades_release = not OFFICIAL_BUILDS.isdisjoint(names)
    return dataclasses.replace(
        job,
        project=dataclasses.replace(job.project, lock=old),
        release=None if upgrades_release else release,
        installed=manifest.installed if manifest else {},
        upgrading=names,
        upgrades_release=upgrades_release,
    )


def _previous_lock(project: Project, progress: Progress) -> ProjectLock | None:
    if not project.lock_file.exists():
        return None
    try:
        return read_project_lock(project.lock_file)
    except BadInput as error:
        if error.code == "newer-format":
            raise
        progress.warn(f"{error.summary}. It is made anew.")
        return None


def _summary(lock: ProjectLock, *, changed: bool) -> LockSummary:
    stacks = tuple(stack.header for stack in lock.stacks)
    return LockSummary(lock.path, changed, lock.header.tensorflow, lock.header.variants, stacks)


def _changes(old: ProjectLock, new: ProjectLock) -> Iterator[str]:
    before, after = _versions(old), _versions(new)
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            yield f"add {name} {after[name]}"
        elif name not in after:
            yield f"remove {name} {before[name]}"
        elif before[name] != after[name]:
            yield f"{name} {before[name]} -> {after[name]}"


def _versions(lock: ProjectLock) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for entry in (*lock.entries, *(entry for stack in lock.stacks for entry in stack.entries)):
        found.setdefault(entry.name or "editable", set()).add(entry.version or str(entry.url))
    return {name: ", ".join(sorted(versions)) for name, versions in found.items()}


def _left_out(locked: Locked) -> Iterator[str]:
    """One line for each platform that is missing, and one for the Pythons that others lack."""
    covered = locked.lock.header.variants
    failures = sorted(locked.left_out.items(), key=lambda pair: numbers(pair[0].python))
    for platform in sorted({variant.platform for variant in locked.left_out} - covered.keys()):
        error = next(error for variant, error in failures if variant.platform == platform)
        yield f"{platform} is left out: {_cause(error)}\nA marker can keep a requirement off that platform."
    if partly := [(variant, error) for variant, error in failures if variant.platform in covered]:
        pythons = span(list(dict.fromkeys(variant.python for variant, _ in partly)))
        platforms = ", ".join(sorted({variant.platform for variant, _ in partly}))
        yield f"Python {pythons} is left out on {platforms}: {_cause(partly[0][1])}"


def _cause(error: TfsetupError) -> str:
    text = " ".join(error.details.split()) or error.summary
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:_LONGEST_CAUSE].rpartition(' ')[0]} ..."
