"""Packages from a lock: a venv's, a bundle's, or the one that the last change kept for `rollback`."""

from abc import abstractmethod
from functools import cached_property

from msgspec.structs import replace

from tfsetup.accelerators.known import ACCELERATORS, accelerator_of
from tfsetup.choose.sources.base import LockInputs, PackageSource
from tfsetup.detect.pythons import version_named
from tfsetup.environment.previous import Previous, kept_packages, read_previous
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.plan import Plan
from tfsetup.model.records import Manifest
from tfsetup.model.request import NIGHTLY, Request
from tfsetup.model.requirement import satisfies
from tfsetup.packages.conflict import refuse_broken_requirements
from tfsetup.packages.installed import Package
from tfsetup.packages.lock import Lock, not_among
from tfsetup.packages.resolve import resolve
from tfsetup.plan.limits import violations, with_add_ons
from tfsetup.plan.recorded_pins import pins_as_installed
from tfsetup.request.options import without_gpu_options


class Locked(PackageSource):
    """Every kind of lock is installed in the same way. They differ in how they are planned."""

    @abstractmethod
    def _lock_for(self, plan: Plan, request: Request) -> Lock: ...

    def _expected_pins(self, plan: Plan, recorded: dict[str, str]) -> dict[str, str]:
        return pins_as_installed(plan.all_packages, recorded)

    def is_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        lock = self._lock_for(plan, manifest.request)
        if not lock.versions.items() <= manifest.installed.items() or lock.stack_versions != manifest.stack:
            return False
        return not not_among(lock.entries, self.state.recorded)

    def make_lock(self, inputs: LockInputs) -> Lock:
        return self._fitted_to_venv(self._lock_for(inputs.plan, inputs.request), inputs)

    def _fitted_to_venv(self, lock: Lock, inputs: LockInputs) -> Lock:
        plan, installed, versions = inputs.plan, inputs.installed, lock.versions
        refuse_broken_requirements(versions, installed.requirements)
        if problems := violations(plan, installed.staying | versions | lock.stack_versions):
            message = "\n".join(["the venv's other packages do not go with the lock", *problems])
            raise NothingFits("requirements-clash", message, "Remove or change them first, or use another --venv.")
        if plan.python == self.state.python or not installed.re_resolve:
            return lock
        # The user's other packages need wheels for the new Python too, and these are not in the lock.
        self._check_sources_of([package for package in installed.by_hand if package.name not in versions], inputs)
        pins = tuple(f"{name}=={version}" for name, version in versions.items())
        extended = resolve(replace(plan, requirements=pins), inputs.request, inputs.resolver, installed)
        others = tuple(entry for entry in extended.entries if entry.name not in versions)
        return Lock(lock.metadata, tuple(dict.fromkeys(lock.entries + others)), lock.stack)


class FromLock(Locked):
    """Exactly what a lock or a bundle holds."""

    @property
    def _lock(self) -> Lock:
        """After each failed verification, a bundle's next spare."""
        locks = [lock for lock in (self.options.lock, *self.options.spare_locks) if lock]
        if len(self.failures) >= len(locks):
            raise _unsuitable_lock("Its stack has failed its verification on this GPU.")
        return locks[len(self.failures)]

    def _lock_for(self, plan: Plan, request: Request) -> Lock:
        return self._lock.with_private_stack(plan.stack_packages)

    def plan(self) -> tuple[Request, Plan]:
        lock = self._lock
        self._check_target()
        request = self._as_locked(self.inputs.merged.request)
        plan = self._plan_for(request)
        if accelerator_of(plan).is_gpu and request.target != "gpu":  # it was locked where there was no GPU
            request = replace(request, target="cpu")
            plan = self._plan_for(request)
        if not plan.qualified:
            stack = plan.stack and plan.stack.with_packages(lock.stack_versions)
            packages = {name: pin for name, pin in lock.versions.items() if name in plan.packages}
            plan = replace(plan, tensorflow=lock.metadata.tensorflow, packages=packages, stack=stack)
        plan = with_add_ons(plan, lock.versions)

        releases = {version.partition("+")[0] for name, version in lock.versions.items() if name in plan.build_names}
        if plan.tensorflow not in releases:
            raise BadInput("malformed-file", f"the lock does not hold TensorFlow {plan.tensorflow}", "Copy it again.")
        if problems := violations(plan, lock.versions | lock.stack_versions):
            raise _unsuitable_lock("\n".join(problems))
        return request, plan

    def _check_target(self) -> None:
        metadata, platform, python = (
            self._lock.metadata,
            self.inputs.machine.platform,
            self.inputs.merged.request.python,
        )
        if metadata.platform != platform:
            raise _unsuitable_lock(f"It is for {metadata.platform}, and this machine is {platform}.")
        if python and minor_of(version := version_named(python)) != metadata.python:
            raise _unsuitable_lock(f"It is for Python {metadata.python}, not {version}.")

    def _as_locked(self, request: Request) -> Request:
        metadata = self._lock.metadata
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
            keras=metadata.keras,
        )


class FromPrevious(FromLock):
    """With the request and the user's packages of that time."""

    @cached_property
    def _previous(self) -> Previous | None:
        """None where an older tfsetup kept only the lock."""
        return read_previous(self.state.venv) if self.state.venv else None

    @cached_property
    def restored(self) -> dict[str, Package]:
        return kept_packages(self.state.venv, self._previous) if self.state.venv and self._previous else {}

    def plan(self) -> tuple[Request, Plan]:
        """The lock names one release, and the user may have asked for a range."""
        locked, plan = super().plan()
        if self._previous and self._previous.manifest:
            then = self._previous.manifest.request
            lines = {name: getattr(then, name) for name in ("requirements", "constraints", "project_lines")}
            return replace(locked, tensorflow=then.tensorflow, sources=then.sources, **lines), plan
        wanted = self.inputs.merged.request.tensorflow
        if satisfies(plan.tensorflow, wanted or ""):
            return replace(locked, tensorflow=wanted), plan
        return locked, plan

    def is_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        return False

    def as_recorded(self, manifest: Manifest) -> Manifest:
        """A restored package is the user's, or tfsetup's, as it was then."""
        if self._previous is None or self._previous.manifest is None:
            return manifest
        then = self._previous.manifest
        installed = {name: version for name, version in then.installed.items() if name in self.restored}
        fingerprints = {name: value for name, value in manifest.fingerprints.items() if name not in self.restored}
        fingerprints |= {name: value for name, value in then.fingerprints.items() if name in self.restored}
        added = [name for name in manifest.added if name in then.added or name not in self._previous.packages]
        added += [name for name in then.added if name in self.restored]
        return replace(
            manifest,
            installed=manifest.installed | installed,
            fingerprints=fingerprints,
            added=tuple(sorted(set(added))),
        )


def _unsuitable_lock(why: str) -> NothingFits:
    fix = "Install without it, or make one for this machine."
    return NothingFits("lock-does-not-fit", f"the lock does not suit this machine and request\n{why}", fix)
