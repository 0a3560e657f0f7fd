"""The ways in which an install gets its packages. One is chosen at the start, and asked from then on."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from tfsetup.accelerators.cuda.wheels import stack_of, without_stack
from tfsetup.accelerators.known import ACCELERATORS, accelerator_of
from tfsetup.environment.backend import intended_accelerator
from tfsetup.environment.state import VenvState, recorded_entries
from tfsetup.install.guards import check_no_other_build
from tfsetup.install.interpreter import version_named
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.manifest import Manifest
from tfsetup.model.plan import Plan, outside_limits
from tfsetup.model.request import NIGHTLY, Request
from tfsetup.model.requirement import KERAS_BUILDS, TENSORFLOW_BUILDS, in_short, local_path, url_of
from tfsetup.packages.damage import damaged_files
from tfsetup.packages.direct_url import changed_sources, with_installed_commits
from tfsetup.packages.installed import Package, versions_of
from tfsetup.packages.lock import Lock, metadata_of, not_among
from tfsetup.packages.ownership import InstalledConstraints
from tfsetup.packages.provenance import refuse_unknown_sources
from tfsetup.packages.resolve import refuse_broken_requirements, resolve
from tfsetup.packages.resolve_stack import resolve_stack
from tfsetup.packages.uv import Uv
from tfsetup.plan.add_ons import with_add_ons
from tfsetup.plan.recorded_pins import has_dropped_lines, with_recorded_pins
from tfsetup.plan.violations import violations
from tfsetup.request.merge import MergedRequest, without_gpu_options
from tfsetup.request.options import InstallOptions

PlanFor = Callable[[Request], Plan]


@dataclass(frozen=True)
class LockInputs:
    plan: Plan
    request: Request
    survey: InstalledConstraints
    new_python: bool
    uv: Uv
    scratch: Path
    target: Sequence[str]  # uv's options for the Python
    strict: bool = False  # as for `resolve`


@dataclass(frozen=True)
class PackageSource:
    """The defaults are those of `Resolve`."""

    job: InstallOptions
    state: VenvState

    manages_packages: ClassVar[bool] = True
    chooses_packages: ClassVar[bool] = True
    allows_other_stacks: ClassVar[bool] = True
    keeps_installed: ClassVar[bool] = (
        False  # the release, build and versions that the venv has, whatever its manifest says
    )

    def plan(self, request: Request, machine: Machine, plan_for: PlanFor) -> tuple[Request, Plan]:
        """The request to remember, and its plan."""
        manifest = self.state.manifest
        if manifest is None and self.job.request.target is None:
            check_no_other_build(self.job.venv, self.state.packages)
        if request.tensorboard is None and manifest is None and not self.state.builds:
            request = replace(request, tensorboard=True)  # Keras's callback needs it
        plan = self._plan_for_same_device(request, machine, plan_for)
        if manifest is None or manifest.hooks_only:
            return request, plan
        plan = self._with_recorded_pins(plan, request)
        if (
            self.job.upgrade
            or plan.tensorflow != manifest.plan.tensorflow
            or has_dropped_lines(manifest.request, request)
        ):
            return request, plan
        return request, with_add_ons(plan, manifest.installed, already_relaxed=manifest.plan.waived_limits)

    def _with_recorded_pins(self, plan: Plan, request: Request) -> Plan:
        if self.state.manifest is None or self.job.upgrade:
            return plan
        return with_recorded_pins(plan, request, self.state.manifest, self.job.given_up)

    def has_private_stack(self, plan: Plan) -> bool:
        """False where the stack is to stay in site-packages."""
        return True

    def _plan_for_same_device(self, request: Request, machine: Machine, plan_for: PlanFor) -> Plan:
        """A GPU venv stays one. That is read from the venv each time, and is not an option to remember."""
        if request.target is None and self._is_gpu_venv(machine):
            request = replace(request, target="gpu")
        try:
            return plan_for(request)
        except NothingFits as refusal:
            if request.target == "gpu" and self.job.request.target is None:
                refusal.message += f"\n{self.job.venv.root} is a GPU venv, and only --cpu turns it into a CPU one."
            raise

    def _is_gpu_venv(self, machine: Machine) -> bool:
        manifest, packages = self.state.manifest, self.state.packages
        if manifest:
            return accelerator_of(manifest.plan).is_gpu
        if self.keeps_installed or "tensorflow" not in packages:
            return False
        return intended_accelerator(None, packages.values(), machine).is_set_up_in(packages)

    def may_be_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        """Whether the manifest's packages will do, if they were resolved for this plan and are all there."""
        if self.job.upgrade and (plan.requirements or not plan.qualified):
            return False
        old, given = manifest.request, self.job.request
        sources = given.sources.without_credentials()
        has_new_hashes = not sources.hashes.items() <= old.sources.hashes.items()
        has_new_indexes = not set(sources.locations) <= set(old.sources.locations)
        is_stricter = given.only_wheels and not old.only_wheels
        has_local_lines = any(local_path(url_of(line)) for line in plan.requirements)
        recorded = recorded_entries(self.job.venv) if has_local_lines else ()
        has_new_code = changed_sources(plan.requirements, self.state.packages, recorded)
        return not (has_new_hashes or has_new_indexes or is_stricter or has_new_code)

    @property
    def restored(self) -> dict[str, Package]:
        """The packages whose own earlier files are put back."""
        return {}

    def as_recorded(self, manifest: Manifest) -> Manifest:
        """The manifest for a stage that has its packages."""
        return manifest

    def check_sources_of(self, packages: Sequence[Package], inputs: LockInputs) -> None:
        """For the user's packages that are about to be taken from an index by name."""
        if packages:
            uv = inputs.uv.with_sources(inputs.request.sources, inputs.plan)
            refuse_unknown_sources(packages, self.job.venv.python_version, uv)

    def make_lock(self, inputs: LockInputs) -> Lock:
        plan = inputs.plan
        inputs.uv.progress.step(f"Resolving TensorFlow {plan.tensorflow} for Python {plan.python}")
        if not self.job.upgrade:
            plan = with_installed_commits(plan, self.state.manifest, self.state.packages)
        where = (inputs.uv, inputs.scratch, inputs.target)
        is_private = self.has_private_stack(plan)
        # The user's packages are resolved without a private stack, so that it never holds them back.
        site_plan = without_stack(plan) if is_private else plan
        by_hand = inputs.survey.by_hand
        self.check_sources_of(by_hand if inputs.new_python else (), inputs)
        lock = resolve(site_plan, inputs.request, *where, inputs.survey, strict=inputs.strict)
        moving = [each for each in by_hand if lock.versions.get(each.name, each.version) != each.version]
        self.check_sources_of(moving, inputs)
        stack = resolve_stack(plan, inputs.survey.staying | lock.versions, *where) if is_private else ()
        return dataclasses.replace(lock, metadata=metadata_of(inputs.plan, inputs.request), stack=stack)


@dataclass(frozen=True)
class Resolve(PackageSource):
    """The recipe's pins and the user's requirements, resolved against an index."""


@dataclass(frozen=True)
class Repair(PackageSource):
    """The smallest change: what is installed stays, within the recipe's limits."""

    keeps_installed = True

    def has_private_stack(self, plan: Plan) -> bool:
        """The wheels that pip put into a venv are repaired where they are, which saves gigabytes, unless shared."""
        if self.state.manifest is not None or not stack_of(plan).keys() <= self.state.packages.keys():
            return True
        others = (each for each in self.state.packages.values() if not each.name.startswith(("nvidia-", "tensorflow")))
        return any(needed.name.startswith("nvidia-") for each in others for needed in each.requirements)

    def may_be_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        return False


@dataclass(frozen=True)
class AsInstalled(PackageSource):
    """Another tool owns site-packages. tfsetup adds its hooks, and the stack if that is not there."""

    manages_packages = False
    chooses_packages = False
    keeps_installed = True

    def plan(self, request: Request, machine: Machine, plan_for: PlanFor) -> tuple[Request, Plan]:
        release, versions = self.state.installed_release, versions_of(self.state.packages)
        if release is None:
            message = f"--hooks-only needs a venv with TensorFlow, and {self.job.venv.root} is none"
            raise BadInput("no-tensorflow", message, "Add `tensorflow` to the project's dependencies, and sync it.")
        self._refuse_damage()
        plan = self._plan_for_same_device(replace(request, tensorflow=None), machine, plan_for)
        plan = with_add_ons(self._with_recorded_pins(plan, request), versions)
        stack = stack_of(plan) if self.has_private_stack(plan) else {}
        if problems := violations(plan, versions | stack):
            message = "\n".join([f"the venv's packages do not suit this machine's {plan.backend} plan", *problems])
            raise NothingFits("packages-do-not-fit", message, "Change that in the project's dependencies, and sync it.")
        pins = {name: versions[name] for name in plan.packages if name in versions} | stack
        download_bytes = plan.cuda.download_bytes if plan.cuda and stack else 0
        return request, replace(plan, tensorflow=release, packages=pins, download_bytes=download_bytes)

    def _refuse_damage(self) -> None:
        packages = self.state.packages
        for name in sorted(packages.keys() & (TENSORFLOW_BUILDS | KERAS_BUILDS)):
            if files := damaged_files(packages[name], packages.values()):
                raise NothingFits(
                    "package-files-missing",
                    f"{packages[name]} has lost all or part of {in_short(files, 1)}",
                    f"Have the project's tool install it again, as with:  uv sync --reinstall-package {name}",
                )

    def has_private_stack(self, plan: Plan) -> bool:
        """A project may list the stack's wheels itself. They are used if they serve, until they have failed."""
        if self.state.stack or self.job.given_up:
            return True
        names, versions = stack_of(plan).keys(), versions_of(self.state.packages)
        return not names <= versions.keys() or not names.isdisjoint(outside_limits(versions, plan.limits))

    def make_lock(self, inputs: LockInputs) -> Lock:
        plan, site = inputs.plan, versions_of(self.state.packages)
        stack = (
            resolve_stack(plan, site, inputs.uv, inputs.scratch, inputs.target) if self.has_private_stack(plan) else ()
        )
        return Lock(metadata_of(plan, inputs.request), (), stack)


@dataclass(frozen=True)
class FromLock(PackageSource):
    """Exactly what a lock or a bundle holds."""

    lock: Lock

    chooses_packages = False
    allows_other_stacks = False

    def plan(self, request: Request, machine: Machine, plan_for: PlanFor) -> tuple[Request, Plan]:
        self._check_target(request, machine)
        request = self._as_locked(request)
        plan = plan_for(request)
        if accelerator_of(plan).is_gpu and request.target != "gpu":  # it was locked where there was no GPU
            request = replace(request, target="cpu")
            plan = plan_for(request)
        if not plan.qualified:
            stack = plan.cuda and replace(plan.cuda, packages=tuple(self.lock.stack_versions))
            packages = {name: pin for name, pin in self.lock.versions.items() if name in plan.packages}
            release = self.lock.metadata.tensorflow
            plan = replace(plan, tensorflow=release, packages=packages | self.lock.stack_versions, cuda=stack)
        plan = with_add_ons(plan, self.lock.versions)
        locked = {name: version.partition("+")[0] for name, version in self.lock.versions.items()}
        if plan.tensorflow not in map(locked.get, plan.build_names):
            raise BadInput("malformed-file", f"the lock does not hold TensorFlow {plan.tensorflow}", "Copy it again.")
        if problems := violations(plan, self.lock.versions | self.lock.stack_versions):
            raise _unsuitable_lock("\n".join(problems))
        return request, plan

    def _check_target(self, request: Request, machine: Machine) -> None:
        metadata = self.lock.metadata
        if metadata.platform != machine.platform:
            raise _unsuitable_lock(f"It is for {metadata.platform}, and this machine is {machine.platform}.")
        if request.python and minor_of(version := version_named(request.python)) != metadata.python:
            raise _unsuitable_lock(f"It is for Python {metadata.python}, not {version}.")

    def _as_locked(self, request: Request) -> Request:
        metadata = self.lock.metadata
        if ACCELERATORS[metadata.backend].is_gpu:
            request = replace(request, target="gpu")
        else:
            request = replace(without_gpu_options(request), target="cpu" if metadata.explicit_cpu else None)
        return replace(
            request,
            tensorflow=NIGHTLY if ".dev" in metadata.tensorflow else f"=={metadata.tensorflow}",
            allow_unsupported=request.allow_unsupported or (None if metadata.qualified else True),
            sources=metadata.sources,
            only_wheels=metadata.only_wheels,
            python=request.python or metadata.python,
            requirements=metadata.requirements,
            constraints=metadata.constraints,
            tensorboard=metadata.tensorboard,
            legacy_keras=metadata.legacy_keras,
        )

    def may_be_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        site = [entry for entry in self.lock.entries if entry.name not in manifest.stack]
        if not_among(site, recorded_entries(self.job.venv)):
            return False
        if self.lock.stack:
            return (
                self.lock.versions.items() <= manifest.installed.items() and self.lock.stack_versions == manifest.stack
            )
        return self.lock.versions.items() <= (manifest.installed | manifest.stack).items()

    def make_lock(self, inputs: LockInputs) -> Lock:
        lock, survey = self.lock.with_private_stack(stack_of(inputs.plan)), inputs.survey
        refuse_broken_requirements(dict(lock.versions), survey.demands)
        if problems := violations(inputs.plan, survey.staying | lock.versions | lock.stack_versions):
            message = "\n".join(["the venv's other packages do not go with the lock", *problems])
            raise NothingFits("requirements-clash", message, "Remove or change them first, or use another --venv.")
        if not (inputs.new_python and survey.re_resolve):
            return lock
        self.check_sources_of([each for each in survey.by_hand if each.name not in lock.versions], inputs)
        # The user's other packages need wheels for the new Python too, and these are not in the lock.
        plan = replace(
            without_stack(inputs.plan), requirements=tuple(f"{name}=={pin}" for name, pin in lock.versions.items())
        )
        extended = resolve(plan, inputs.request, inputs.uv, inputs.scratch, inputs.target, survey)
        others = tuple(entry for entry in extended.entries if entry.name not in lock.versions)
        return Lock(lock.metadata, tuple(dict.fromkeys(lock.entries + others)), lock.stack)


def _unsuitable_lock(why: str) -> NothingFits:
    fix = "Install without it, or make one for this machine."
    return NothingFits("lock-does-not-fit", f"the lock does not suit this machine and request\n{why}", fix)


def choose_source(job: InstallOptions, merged: MergedRequest, state: VenvState) -> PackageSource:
    if merged.hooks_only:
        return AsInstalled(job, state)
    if job.lock:
        return FromLock(job, state, job.lock)
    return Repair(job, state) if job.repair else Resolve(job, state)
