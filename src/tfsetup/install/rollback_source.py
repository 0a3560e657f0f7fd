"""Packages from the lock that the last change kept, with the request and the user's packages of that time."""

from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from tfsetup.environment.previous import Previous, kept_packages
from tfsetup.install.package_source import FromLock, PlanFor
from tfsetup.model.machine import Machine
from tfsetup.model.manifest import Manifest
from tfsetup.model.plan import Plan
from tfsetup.model.request import Request
from tfsetup.model.requirement import satisfies
from tfsetup.packages.installed import Package


@dataclass(frozen=True)
class FromPrevious(FromLock):
    previous: Previous | None  # None where an older tfsetup kept only the lock

    @cached_property
    def restored(self) -> dict[str, Package]:
        return kept_packages(self.job.venv, self.previous) if self.previous else {}

    def plan(self, request: Request, machine: Machine, plan_for: PlanFor) -> tuple[Request, Plan]:
        """The lock names one release, and the user may have asked for a range."""
        locked, plan = super().plan(request, machine, plan_for)
        if self.previous and self.previous.manifest:
            then = self.previous.manifest.request
            lines = {name: getattr(then, name) for name in ("requirements", "constraints", "project_lines")}
            return replace(locked, tensorflow=then.tensorflow, sources=then.sources, **lines), plan
        still_fits = satisfies(plan.tensorflow, request.tensorflow or "")
        return replace(locked, tensorflow=request.tensorflow) if still_fits else locked, plan

    def may_be_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        return False

    def as_recorded(self, manifest: Manifest) -> Manifest:
        """A restored package is the user's, or tfsetup's, as it was then."""
        if self.previous is None or self.previous.manifest is None:
            return manifest
        then = self.previous.manifest
        installed = {name: version for name, version in then.installed.items() if name in self.restored}
        fingerprints = {name: value for name, value in manifest.fingerprints.items() if name not in self.restored}
        fingerprints |= {name: value for name, value in then.fingerprints.items() if name in self.restored}
        added = [name for name in manifest.added if name in then.added or name not in self.previous.packages]
        added += [name for name in then.added if name in self.restored]
        return replace(
            manifest,
            installed=manifest.installed | installed,
            fingerprints=fingerprints,
            added=tuple(sorted(set(added))),
        )
