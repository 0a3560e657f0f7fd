"""Chooses one release for a project, and locks it for every kind of machine."""

import dataclasses
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.choose.inputs import inputs_for_any_machine
from tfsetup.choose.resolver import RemoteResolver
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.machine import PLATFORMS, Machine
from tfsetup.model.plan import Backend, Plan, Rejection
from tfsetup.model.request import Request, Settings
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.project_lock import FORMAT, Header, LockedStack, ProjectLock, Variant, count_pins, marker_for
from tfsetup.packages.uv import Uv
from tfsetup.request.locked import locked_request
from tfsetup.request.options import InstallOptions, Project
from tfsetup.tools.project.releases import Releases, cannot_lock, unserved_gpus
from tfsetup.tools.project.variants import ReleasePlans, VariantResolver, machine_of


@dataclass(frozen=True)
class LockJob:
    project: Project  # with the lock from before, if its versions are to stay
    here: Machine
    uv: Uv
    release: str | None = None  # it stays, if it can
    installed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    upgrading: Collection[str] = ()
    upgrades_release: bool = False


@dataclass(frozen=True)
class Locked:
    lock: ProjectLock
    left_out: dict[Variant, TfsetupError]
    rejections: tuple[Rejection, ...]
    warnings: tuple[str, ...]


def lock_project(job: LockJob) -> Locked:
    request = _for_any_machine(job.project.request)
    inputs = inputs_for_any_machine(_install_options(job, request), missing_python="assume")
    errors: dict[str, TfsetupError] = {}  # by the release that could not be locked
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        releases = Releases(inputs, RemoteResolver(job.uv, Path(scratch)))
        for choice in releases.best_first(job.release):
            release = choice.plan.tensorflow
            job.uv.progress.step(f"Resolving TensorFlow {release} for every platform")
            plans = ReleasePlans(request, release, inputs.recipes)
            resolver = VariantResolver(request, job.uv, Path(scratch), job.project.lock, job.installed, job.upgrading)
            if failure := _resolve_required(job, plans, resolver):
                errors[release], reason = failure
                releases.reject(Rejection(errors[release].code, reason, release))
                continue
            lock = _resolve_the_rest(job, plans, resolver)
            warnings = choice.record().warnings
            if lock.stacks and (unserved := unserved_gpus(release, inputs.recipes)):
                warnings += (unserved,)
            return Locked(lock, resolver.failures, choice.plan.rejections, warnings)
    first, *others = errors
    if others:
        errors[first].message += f"\nThese releases did not work either: {', '.join(map(minor_of, others))}."
    raise errors[first]


def _for_any_machine(request: Request) -> Request:
    tensorboard = request.tensorboard is not False
    return replace(
        request, target=None, assume_gpus=(), assume_driver=None, settings=Settings(), tensorboard=tensorboard
    )


def _required_platforms(job: LockJob) -> tuple[str, ...]:
    return job.project.platforms or (job.here.platform,)


def _install_options(job: LockJob, request: Request) -> InstallOptions:
    """The release is chosen as for an install on this machine, or else on one that the project names."""
    wanted, platforms = job.project.request, _required_platforms(job)
    if wanted.assume_gpus:
        machine = machine_of("linux-x86_64")
    else:
        machine = job.here if job.here.platform in platforms else machine_of(platforms[0])
    target = wanted.target if wanted.target == "cpu" else None
    request = replace(request, target=target, assume_gpus=wanted.assume_gpus, assume_driver=wanted.assume_driver)
    folders = job.project.recipe_folders
    return InstallOptions(request, machines=(machine,), recipe_folders=folders, upgrade=job.upgrades_release)


def _resolve_required(job: LockJob, plans: ReleasePlans, resolver: VariantResolver) -> tuple[TfsetupError, str] | None:
    """If this release will not do, the error, and the reason for its rejection."""
    for platform in _required_platforms(job):
        reason = f"cannot be locked for {platform}"
        try:
            wanted = plans.for_cpu(platform)
        except NothingFits as refusal:
            return cannot_lock(platform, refusal), reason
        if job.project.platforms and job.project.request.target == "gpu":
            wanted = plans.for_gpu(platform)
        if not wanted:
            reason = f"cannot use a GPU on {platform}"
            fix = 'Set target = "auto", or take it out of `platforms`.'
            return NothingFits("no-gpu-build", f"TensorFlow {plans.release} {reason}", fix), reason
        if not resolver.resolve_one(sorted(wanted, key=lambda plan: _is_missing(plan.python, job.here))):
            errors = (error for variant, error in resolver.failures.items() if variant.platform == platform)
            return cannot_lock(platform, next(errors)), reason
    return None


def _is_missing(python: str, machine: Machine) -> bool:
    return python not in map(minor_of, machine.pythons or ())


def _resolve_the_rest(job: LockJob, plans: ReleasePlans, resolver: VariantResolver) -> ProjectLock:
    platforms = job.project.platforms or tuple(dict.fromkeys((*PLATFORMS, job.here.platform)))
    wants_gpus = job.project.request.target != "cpu"
    wanted: list[Plan] = []
    for platform in platforms:
        try:
            wanted += plans.for_cpu(platform)
        except NothingFits:
            continue  # the release has no wheel for it, which the summary shows
        wanted += plans.for_gpu(platform) if wants_gpus else []
    resolver.resolve_all(wanted)
    stacks: list[LockedStack] = []
    for platform in sorted({variant.platform for variant in resolver.locks if variant.backend == "cuda"}):
        job.uv.progress.step(f"Resolving the CUDA stacks for {platform}")
        stacks += resolver.stacks(list(plans.for_each_gpu(platform)))
    entries = _marked_entries(resolver.locks)
    header = Header(
        FORMAT, plans.release, _table(resolver.locks), count_pins(entries, stacks), locked_request(job.project)
    )
    return ProjectLock(job.project.lock_file, header, entries, tuple(stacks))


def _table(variants: Collection[Variant]) -> dict[str, dict[Backend, tuple[str, ...]]]:
    table: dict[str, dict[Backend, tuple[str, ...]]] = {}
    for variant in sorted(variants, key=lambda variant: (variant.platform, variant.backend, numbers(variant.python))):
        backends = table.setdefault(variant.platform, {})
        backends[variant.backend] = (*backends.get(variant.backend, ()), variant.python)
    return table


def _marked_entries(locks: Mapping[Variant, Lock]) -> tuple[LockEntry, ...]:
    """Each package once, with a marker for the variants that have it."""
    by_requirement: dict[str, dict[Variant, LockEntry]] = {}
    for variant, lock in locks.items():
        for entry in lock.entries:
            by_requirement.setdefault(entry.requirement, {})[variant] = entry
    marked = []
    for entries in by_requirement.values():
        hashes = tuple(sorted({digest for entry in entries.values() for digest in entry.hashes}))
        marker = marker_for(frozenset(entries), frozenset(locks))
        marked.append(dataclasses.replace(next(iter(entries.values())), hashes=hashes, marker=marker))
    return tuple(sorted(marked, key=lambda entry: (entry.name or "", entry.requirement)))
