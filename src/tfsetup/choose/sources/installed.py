"""Packages that the venv has already: for `doctor --fix`, and for a venv that another tool manages."""

import dataclasses

from msgspec.structs import replace

from tfsetup.accelerators.base import ExistingVenv
from tfsetup.choose.sources.base import LockInputs, PackageSource
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.plan import Plan, outside_limits
from tfsetup.model.records import Manifest
from tfsetup.model.request import Request
from tfsetup.model.requirement import KERAS_BUILDS, TENSORFLOW_BUILDS, in_short
from tfsetup.packages.installed import damaged_files, versions_of
from tfsetup.packages.lock import Lock, metadata_of
from tfsetup.packages.ownership import InstalledConstraints, Ownership, are_as_installed
from tfsetup.packages.resolve_stack import resolve_stack
from tfsetup.plan.limits import violations, with_add_ons
from tfsetup.plan.recorded_pins import with_recorded_pins


class _KeepsInstalled(PackageSource):
    """The release and the build that the venv has count, whatever its manifest says."""

    def _existing_venv(self) -> ExistingVenv:
        return dataclasses.replace(super()._existing_venv(), keeps_full_build="tensorflow" in self.state.packages)

    def _release(self) -> str | None:
        return self.state.installed_release or super()._release()

    def _is_adopted_for_gpu(self) -> bool:
        return False

    def is_open(self, plan: Plan, request: Request) -> bool:
        return False

    def wants_newest_patch(self, request: Request) -> bool:
        return False


class Repair(_KeepsInstalled, Resolve):
    """The smallest change: what is installed stays, within the recipe's limits."""

    def is_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        return False

    def ownership(self, plan: Plan) -> Ownership:
        ownership = super().ownership(plan)
        return dataclasses.replace(ownership, keep_versions=True, private_stack=self._has_private_stack(plan))

    def make_lock(self, inputs: LockInputs) -> Lock:
        if not self._has_private_stack(inputs.plan):
            inputs = dataclasses.replace(inputs, plan=inputs.plan.with_stack_in_site_packages())
        return super().make_lock(inputs)

    def _has_private_stack(self, plan: Plan) -> bool:
        """NVIDIA wheels that pip installed are repaired where they are, which saves gigabytes.

        But if another package needs them too, TensorFlow gets its own.
        """
        packages = self.state.packages
        is_from_conda = plan.stack and plan.stack.conda
        if self.state.manifest is not None or is_from_conda or not plan.stack_packages.keys() <= packages.keys():
            return True
        others = (package for name, package in packages.items() if not name.startswith(("nvidia-", "tensorflow")))
        return any(needed.name.startswith("nvidia-") for package in others for needed in package.requirements)


class AsInstalled(_KeepsInstalled):
    """Another tool owns site-packages. tfsetup adds its hooks, and the stack if that is not there."""

    def plan(self) -> tuple[Request, Plan]:
        request, state = self.inputs.merged.request, self.state
        release, versions = state.installed_release, versions_of(state.packages)
        if release is None:
            message = f"--hooks-only needs a venv with TensorFlow, and {state.venv and state.venv.root} is none"
            raise BadInput("no-tensorflow", message, "Add `tensorflow` to the project's dependencies, and sync it.")
        self._refuse_damage()
        plan = self._plan_for_same_device(replace(request, tensorflow=None))
        if state.manifest and not self.options.upgrade:
            plan = with_recorded_pins(plan, request, state.manifest, self.failures)
        self._refuse_missing_keras_2(plan, request)
        plan = with_add_ons(plan, versions)
        private = self._private_stack(plan)
        if problems := violations(plan, versions | private):
            message = "\n".join([f"the venv's packages do not suit this machine's {plan.backend} plan", *problems])
            raise NothingFits("packages-do-not-fit", message, "Change that in the project's dependencies, and sync it.")

        stack = plan.stack
        if stack and not private:
            stack = stack.with_packages({name: versions[name] for name in stack.packages})
        return request, replace(
            plan,
            tensorflow=release,
            packages={name: versions[name] for name in plan.packages if name in versions},
            stack=stack,
            download_bytes=stack.download_bytes if stack and private else 0,
        )

    def _refuse_damage(self) -> None:
        packages = self.state.packages
        for name in sorted(packages.keys() & (TENSORFLOW_BUILDS | KERAS_BUILDS)):
            if files := damaged_files(packages[name], packages.values()):
                raise NothingFits(
                    "package-files-missing",
                    f"{packages[name]} has lost all or part of {in_short(files, 1)}",
                    f"Have the project's tool install it again, as with:  uv sync --reinstall-package {name}",
                )

    def _refuse_missing_keras_2(self, plan: Plan, request: Request) -> None:
        names = {"tf-keras"} if "TFSETUP_KERAS" in plan.env else KERAS_BUILDS
        if request.keras == 2 and names.isdisjoint(self.state.packages):
            raise NothingFits(
                "packages-do-not-fit",
                f"--keras 2 needs {min(names)}, and --hooks-only adds no package",
                f"Add `{min(names)}~={minor_of(plan.tensorflow)}.0` to the project's dependencies, and sync it.",
            )

    def _private_stack(self, plan: Plan) -> dict[str, str]:
        """Empty if the project lists the stack's wheels itself. Those are used if they serve, until they fail."""
        if self.state.stack or self.failures:
            return plan.stack_packages
        names, versions = plan.stack_packages.keys(), versions_of(self.state.packages)
        project_has_them = names <= versions.keys() and names.isdisjoint(outside_limits(versions, plan.limits))
        return {} if project_has_them else plan.stack_packages

    def installed_constraints(self, plan: Plan) -> InstalledConstraints:
        return InstalledConstraints(staying=versions_of(self.state.packages))

    def is_installed(self, plan: Plan, request: Request) -> bool:
        manifest, wanted = self.state.manifest, self._private_stack(plan)
        return wanted == (manifest.stack if manifest else {}) and are_as_installed(wanted, self.state.stack, manifest)

    def was_resolved_for(self, plan: Plan, request: Request) -> bool:
        return False

    def make_lock(self, inputs: LockInputs) -> Lock:
        plan = inputs.plan
        stack = resolve_stack(plan, inputs.installed.staying, inputs.resolver) if self._private_stack(plan) else ()
        return Lock(metadata_of(plan, inputs.request), (), stack)
