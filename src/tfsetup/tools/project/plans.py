"""Plans one release for every kind of machine that a team may have. Pure."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from tfsetup.accelerators.base import PlannerInput
from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.accelerators.known import gpu_accelerator
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Gpu, Machine
from tfsetup.model.plan import Plan, Rejection, failed_verification
from tfsetup.model.request import Request
from tfsetup.model.requirement import allows_python
from tfsetup.plan.planner import make_plan
from tfsetup.recipes.schema import Recipes


def machine_of(platform: str) -> Machine:
    """An ordinary one."""
    system, _, arch = platform.partition("-")
    return msgspec.convert({"os": system, "arch": arch}, Machine)


class ReleasePlans:
    def __init__(self, request: Request, release: str, recipes: Recipes) -> None:
        """`request` names no device."""
        self.request = replace(request, tensorflow=f"=={release}")
        self.release = release
        # Planning is quicker without the other releases.
        own = tuple(recipe for recipe in recipes.releases if recipe.minor == minor_of(release))
        self._recipes = replace(recipes, releases=own)

    def _plan(self, platform: str, request: Request, failed: tuple[Rejection, ...] = ()) -> Plan:
        machines = [machine_of(platform)]
        return make_plan(
            PlannerInput(machines, request, self._recipes, described=True, missing_python="assume", rejections=failed)
        )

    def for_cpu(self, platform: str) -> list[Plan]:
        """One for each Python, the newest first. Raises NothingFits if there is none."""
        request = replace(self.request, target="cpu")
        return self._for_each_python(platform, request, self._plan(platform, request))

    def for_gpu(self, platform: str) -> list[Plan]:
        """Likewise, but empty if there is none. Which NVIDIA GPU it is matters only to the stack."""
        first = next(self.for_each_gpu(platform), None)
        request = replace(self.request, target="gpu", assume_gpus=first.gpus if first else ())
        with contextlib.suppress(NothingFits):
            return self._for_each_python(platform, request, first or self._plan(platform, request))
        return []

    def _for_each_python(self, platform: str, request: Request, first: Plan) -> list[Plan]:
        plans = {first.python: first}
        for python in [] if request.python else self._pythons(platform):
            with contextlib.suppress(NothingFits):
                plans[python] = self._plan(platform, replace(request, python=python))
        return [plans[python] for python in sorted(plans, key=numbers, reverse=True)]

    def _pythons(self, platform: str) -> set[str]:
        known: set[str] = set()
        for recipe in self._recipes.releases:
            for build in recipe.builds:
                known.update(recipe.pythons(build, platform))
        return {python for python in known if allows_python(self.request.python_range or "", python)}

    def for_each_gpu(self, platform: str) -> Iterator[Plan]:
        """A plan for each capability and each stack that serves it, so that an install can go on to the next."""
        stack_counts = self._stacks_per_capability(platform)
        for capability in sorted(stack_counts, key=numbers):
            request = replace(self.request, target="gpu", assume_gpus=(Gpu(compute_capability=capability),))
            failed: tuple[Rejection, ...] = ()
            with contextlib.suppress(NothingFits):
                for _ in range(stack_counts[capability]):
                    plan = self._plan(platform, request, failed)
                    assert plan.stack
                    failed += (failed_verification(self.release, plan.stack.name),)
                    yield plan

    def _stacks_per_capability(self, platform: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        if gpu_accelerator(machine_of(platform)).backend != "cuda":
            return counts
        for recipe in self._recipes.releases:
            for cuda in filter(None, (build.cuda for build in recipe.builds_on(platform))):
                for stack in cuda.stacks:
                    counts.update(served_by(cuda, stack, self._recipes.drivers))
        return counts
