"""For `doctor --fix`: the smallest change to the packages that the venv has."""

import dataclasses

from tfsetup.accelerators.base import ExistingVenv
from tfsetup.choose.sources.base import LockInputs
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.model.plan import Plan
from tfsetup.model.records import Manifest
from tfsetup.model.request import Request
from tfsetup.packages.lock import Lock
from tfsetup.packages.ownership import Ownership


class Repair(Resolve):
    """What is installed stays, within the recipe's limits. The venv's release counts, whatever its manifest says."""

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
