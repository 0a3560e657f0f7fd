"""What the chooser asks of a source of packages, and the planning that all sources share."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.accelerators.base import ExistingVenv, PlannerInput
from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.failures import hopeless_stacks, unpromising_stacks
from tfsetup.choose.inputs import Inputs
from tfsetup.detect.pythons import version_at, version_named
from tfsetup.environment.backend import intended_accelerator
from tfsetup.environment.state import VenvState
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.plan import Plan, Rejection, outside_limits
from tfsetup.model.records import Manifest
from tfsetup.model.request import Request
from tfsetup.model.requirement import rival_builds
from tfsetup.packages.installed import Package
from tfsetup.packages.lock import Lock
from tfsetup.packages.ownership import InstalledConstraints, Ownership, are_as_installed
from tfsetup.packages.provenance import refuse_unknown_sources
from tfsetup.packages.uv import UvResolver
from tfsetup.plan.planner import make_plan
from tfsetup.request.options import InstallOptions, storable


@dataclass(frozen=True)
class LockInputs:
    plan: Plan
    request: Request
    installed: InstalledConstraints
    resolver: UvResolver
    strict: bool = False  # as for `resolve`


@dataclass(frozen=True)
class PackageSource(ABC):
    inputs: Inputs
    rejections: tuple[Rejection, ...] = ()
    newer_patches: tuple[str, ...] = ()  # those that the index has and the recipes lack

    @abstractmethod
    def plan(self) -> tuple[Request, Plan]:
        """The request to remember, and its plan. It needs no network."""

    @abstractmethod
    def make_lock(self, inputs: LockInputs) -> Lock: ...

    def is_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        """Whether the manifest's packages will do, given that they were resolved for this plan and are all there."""
        return False

    @property
    def options(self) -> InstallOptions:
        return self.inputs.options

    @property
    def state(self) -> VenvState:
        return self.inputs.state

    @property
    def failures(self) -> tuple[Rejection, ...]:
        """The candidates that failed their verification in this run."""
        return tuple(rejection for rejection in self.rejections if rejection.code == "verification-failed")

    @property
    def restored(self) -> dict[str, Package]:
        """The packages whose own earlier files are put back."""
        return {}

    def is_open(self, plan: Plan, request: Request) -> bool:
        """Whether the index's answer can lead to another release or Python."""
        return False

    def wants_newest_patch(self, request: Request) -> bool:
        return False

    def as_recorded(self, manifest: Manifest) -> Manifest:
        """The manifest for a stage that has its packages."""
        return manifest

    def ownership(self, plan: Plan) -> Ownership:
        return Ownership(
            self.state.packages | self.restored,
            self.state.manifest,
            plan,
            upgrade=self.options.upgrade,
            new_python=plan.python != self.state.python,
            displaced=self.state.displaced,
            restored=frozenset(self.restored),
        )

    def installed_constraints(self, plan: Plan) -> InstalledConstraints:
        return self.ownership(plan).constraints()

    def is_installed(self, plan: Plan, request: Request) -> bool:
        """Whether the venv has the plan's packages already, so that nothing has to be resolved."""
        state, manifest = self.state, self.state.manifest
        if manifest is None or state.displaced or not (state.venv and state.venv.lock_file.exists()):
            return False
        if not (self.was_resolved_for(plan, request) and self.is_met_by(manifest, plan)):
            return False
        has_other_build = any(build.name not in manifest.installed for build in state.builds)
        if has_other_build or not rival_builds(manifest.plan.packages).keys().isdisjoint(state.packages):
            return False
        is_site_whole = are_as_installed(manifest.installed, state.packages, manifest)
        return is_site_whole and are_as_installed(manifest.stack, state.stack, manifest)

    def was_resolved_for(self, plan: Plan, request: Request) -> bool:
        """Whether the manifest's packages came from the same pins and requirements, and are within today's limits."""
        old, request = self.state.manifest, storable(request)
        if old is None or old.hooks_only or old.plan.python != plan.python:
            return False
        if (old.request.requirements, old.request.constraints) != (request.requirements, request.constraints):
            return False
        if (old.request.sources.rules, old.request.keras) != (request.sources.rules, request.keras):
            return False
        # The full build can stand in for the small one, but not the other way round.
        if "tensorflow" in plan.packages and "tensorflow-cpu" in old.installed:
            return False
        recorded = old.installed | old.stack
        has_same_pins = _comparable(self._expected_pins(plan, recorded)) == _comparable(old.plan.packages)
        return has_same_pins and not outside_limits(recorded, plan.limits)

    def _expected_pins(self, plan: Plan, recorded: dict[str, str]) -> dict[str, str]:
        return plan.all_packages

    def _plan_for(self, request: Request) -> Plan:
        """A stack that is likely to fail is taken only if there is no other way to the GPU."""
        # A lock names its own stack, and a bundle's spares are downloaded already.
        hopeless = () if self.options.lock else hopeless_stacks(self.inputs.recipes, self.failures)
        rejections = hopeless + self.rejections
        if unpromising := unpromising_stacks(self.inputs, self.failures):
            with contextlib.suppress(NothingFits):
                plan = self._ask_planner(request, unpromising + rejections)
                if accelerator_of(plan).is_gpu:
                    return plan
        return self._ask_planner(request, rejections)

    def _ask_planner(self, request: Request, rejections: tuple[Rejection, ...]) -> Plan:
        planner_input = PlannerInput(
            self.inputs.machines,
            replace(request, python=request.python and version_named(request.python)),
            self.inputs.recipes,
            described=bool(self.inputs.merged.machines),
            venv=self._existing_venv(),
            missing_python=self.inputs.missing_python,
            rejections=rejections,
            newer_patches=self.newer_patches,
            hints=self.inputs.hints,
        )
        return make_plan(planner_input)

    def _plan_for_same_device(self, request: Request) -> Plan:
        """A GPU venv stays one. That is read from the venv each time, and is not an option to remember."""
        manifest = self.state.manifest
        is_gpu_venv = accelerator_of(manifest.plan).is_gpu if manifest else self._is_adopted_for_gpu()
        if request.target is None and is_gpu_venv:
            request = replace(request, target="gpu")
        try:
            return self._plan_for(request)
        except NothingFits as refusal:
            if request.target == "gpu" and self.options.request.target is None and self.state.venv:
                refusal.message += f"\n{self.state.venv.root} is a GPU venv, and only --cpu turns it into a CPU one."
            raise

    def _is_adopted_for_gpu(self) -> bool:
        """Whether a venv without a manifest has the packages for a GPU."""
        packages = self.state.packages
        if "tensorflow" not in packages:
            return False
        return intended_accelerator(None, packages.values(), self.inputs.machine).is_set_up_in(packages)

    def _existing_venv(self) -> ExistingVenv:
        options, state = self.options, self.state
        names = options.lock.versions if options.lock else state.packages
        # A full build may be using a system's CUDA on some other node, so only --cpu trades it for the small one.
        keeps_build = self.inputs.merged.request.target is None and "tensorflow-cpu" not in state.packages
        may_move = self.inputs.may_move
        return ExistingVenv(
            python=None if may_move and not (state.venv and state.venv.has_fixed_python) else state.python,
            python_patch=self._python_patch(),
            release=None if may_move else self._release(),
            keeps_release=not options.upgrade and options.request.tensorflow is None,
            distribution=min(self.inputs.recipes.distributions.intersection(names), key=len, default=None),
            keeps_full_build=keeps_build and "tensorflow" in state.packages,
            keeps_python=not options.upgrade or bool(state.venv and state.venv.has_fixed_python),
        )

    def _python_patch(self) -> str | None:
        """Only the interpreter knows, since pyvenv.cfg stays as it was when the base Python is updated in place."""
        broken = {minor_of(patch) for recipe in self.inputs.recipes.releases for patch in recipe.broken_pythons}
        if self.state.venv and self.state.python in broken:
            with contextlib.suppress(BadInput):
                return version_at(str(self.state.venv.python))
        return None

    def _release(self) -> str | None:
        """The manifest's, so that an install undoes what pip did meanwhile. But a later patch is kept."""
        installed, manifest = self.state.installed_release, self.state.manifest
        if manifest is None:
            return installed
        recorded = manifest.plan.tensorflow
        if installed and minor_of(installed) == minor_of(recorded) and Version(installed) > Version(recorded):
            return installed
        return recorded

    def _check_sources_of(self, packages: Sequence[Package], inputs: LockInputs) -> None:
        """For the user's packages that are about to be taken from an index by name."""
        if packages:
            uv = inputs.resolver.uv.with_sources(inputs.request.sources, inputs.plan)
            refuse_unknown_sources(packages, str(self.state.python), uv)


def _comparable(pins: dict[str, str]) -> dict[str, str]:
    """The full build can stand in for the small one, and pip is the user's to upgrade."""
    return {name.removesuffix("-cpu"): version for name, version in pins.items() if name != "pip"}
