"""Chooses one release for a project, and locks it for every kind of machine."""

import dataclasses
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.venv import Venv
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Backend, Plan, Rejected
from tfsetup.model.request import Request, Settings
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.project_lock import FORMAT, Header, LockedStack, Pin, ProjectLock, count_pins
from tfsetup.packages.uv import Uv
from tfsetup.packages.variants import Variant, marker_for
from tfsetup.recipes.load import load_recipes
from tfsetup.request.locked import locked_request
from tfsetup.request.options import InstallOptions, Project
from tfsetup.request.project_table import PLATFORMS
from tfsetup.tools.project.choice import Chooser, cannot_lock
from tfsetup.tools.project.gpus import unserved_gpus
from tfsetup.tools.project.plans import ReleasePlans, machine_of
from tfsetup.tools.project.resolver import Resolver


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
    rejected: tuple[Rejected, ...]
    warnings: tuple[str, ...]


def lock_project(job: LockJob) -> Locked:
    recipes = load_recipes(job.project.recipe_folders)
    request = _for_any_machine(job.project.request)
    passed_over: dict[str, TfsetupError] = {}
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        chooser = Chooser(_as_install(job, request, Path(scratch)), recipes, job.uv, Path(scratch))
        for choice in chooser.choices(job.release, passed_over):
            job.uv.progress.step(f"Resolving TensorFlow {choice.tensorflow} for every platform")
            plans = ReleasePlans(request, choice.tensorflow, recipes)
            resolver = Resolver(request, job.uv, Path(scratch), job.project.lock, job.installed, job.upgrading)
            if failure := _resolve_required(job, plans, resolver):
                passed_over[choice.tensorflow] = failure
            else:
                lock = _resolve_the_rest(job, plans, resolver)
                unserved = unserved_gpus(choice.tensorflow, recipes) if lock.stacks else None
                return Locked(lock, resolver.failures, choice.rejected, (*choice.warnings, *filter(None, [unserved])))
    first, *others = passed_over
    error = passed_over[first]
    if others:
        error.message += f"\nThese releases did not work either: {', '.join(map(minor_of, others))}."
    raise error


def _for_any_machine(request: Request) -> Request:
    tensorboard = request.tensorboard is not False
    return replace(
        request, target=None, assume_gpus=(), assume_driver=None, settings=Settings(), tensorboard=tensorboard
    )


def _required_platforms(job: LockJob) -> tuple[str, ...]:
    return job.project.platforms or (job.here.platform,)


def _as_install(job: LockJob, request: Request, scratch: Path) -> InstallOptions:
    """Into a new venv on this machine, or else on one that the project names."""
    wanted, platforms = job.project.request, _required_platforms(job)
    machine = job.here if job.here.platform in platforms else machine_of(platforms[0])
    machine = machine_of("linux-x86_64") if wanted.assume_gpus else machine
    target = wanted.target if wanted.target == "cpu" else None
    request = replace(request, target=target, assume_gpus=wanted.assume_gpus, assume_driver=wanted.assume_driver)
    folders = job.project.recipe_folders
    return InstallOptions(
        Venv(scratch / "venv"), request, machines=(machine,), recipe_folders=folders, upgrade=job.upgrades_release
    )


def _resolve_required(job: LockJob, plans: ReleasePlans, resolver: Resolver) -> TfsetupError | None:
    """Why this release will not do, if it will not."""
    for platform in _required_platforms(job):
        try:
            wanted = plans.for_cpu(platform)
        except NothingFits as refusal:
            return cannot_lock(platform, refusal)
        if job.project.platforms and job.project.request.target == "gpu":
            wanted = plans.for_gpu(platform)
        if not wanted:
            message = f"TensorFlow {plans.release} cannot use a GPU on {platform}"
            return NothingFits("no-gpu-build", message, 'Set target = "auto", or take it out of `platforms`.')
        if not resolver.resolve_some(sorted(wanted, key=lambda plan: _is_missing(plan.python, job.here))):
            return cannot_lock(
                platform, next(error for each, error in resolver.failures.items() if each.platform == platform)
            )
    return None


def _is_missing(python: str, machine: Machine) -> bool:
    return python not in map(minor_of, machine.pythons or ())


def _resolve_the_rest(job: LockJob, plans: ReleasePlans, resolver: Resolver) -> ProjectLock:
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
    pins = _pins(resolver.locks)
    header = Header(
        FORMAT, plans.release, _table(resolver.locks), count_pins(pins, stacks), locked_request(job.project)
    )
    return ProjectLock(job.project.lock_file, header, pins, tuple(stacks))


def _table(variants: Collection[Variant]) -> dict[str, dict[Backend, tuple[str, ...]]]:
    table: dict[str, dict[Backend, tuple[str, ...]]] = {}
    for variant in sorted(variants, key=lambda each: (each.platform, each.backend, numbers(each.python))):
        backends = table.setdefault(variant.platform, {})
        backends[variant.backend] = (*backends.get(variant.backend, ()), variant.python)
    return table


def _pins(locks: Mapping[Variant, Lock]) -> tuple[Pin, ...]:
    """Each package once, with a marker for the variants that have it."""
    having: dict[str, dict[Variant, LockEntry]] = {}
    for variant, lock in locks.items():
        for entry in lock.entries:
            having.setdefault(entry.requirement, {})[variant] = entry
    pins = []
    for entries in having.values():
        hashes = tuple(sorted({digest for entry in entries.values() for digest in entry.hashes}))
        entry = dataclasses.replace(next(iter(entries.values())), hashes=hashes)
        pins.append(Pin(entry, marker_for(frozenset(entries), frozenset(locks))))
    return tuple(sorted(pins, key=lambda pin: (pin.entry.name or "", pin.entry.requirement)))
