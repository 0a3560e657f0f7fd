"""Locks the private stack. Its wheels are pinned one by one, so it needs no dependencies."""

from collections.abc import Mapping

from tfsetup.accelerators.cuda.wheels import floors_for
from tfsetup.model.plan import Plan
from tfsetup.packages.hashes import with_hashes
from tfsetup.packages.lock import LockEntry, conda_entry
from tfsetup.packages.uv import UvResolver
from tfsetup.packages.uv_failures import UvFailure


def resolve_stack(plan: Plan, site: Mapping[str, str], resolver: UvResolver) -> tuple[LockEntry, ...]:
    """`site` has the versions in site-packages. Where those bring newer NVIDIA wheels, the stack follows if it can."""
    if plan.stack and plan.stack.conda:
        return tuple(conda_entry(name, plan.stack.packages[name], file) for name, file in plan.stack.conda.items())
    pins = {name: f"{name}=={version}" for name, version in plan.stack_packages.items()}
    if not pins:
        return ()
    raised = {name: f"{name}>={floor}" for name, floor in floors_for(plan, site).items()}
    bounds = [f"{limit.package}{limit.versions}" for limit in plan.limits if limit.package in raised]
    options = ["--no-deps", "--resolution=lowest", "--only-binary=:all:"]
    answer = resolver.compile((pins | raised).values(), options, bounds=bounds)
    if raised and isinstance(answer, UvFailure):  # `sharing_problems` tells the user what the old pins cost
        answer = resolver.compile(pins.values(), options, bounds=bounds)
    if isinstance(answer, UvFailure):
        raise answer.error()
    return tuple(with_hashes(entry, resolver.uv.indexes) for entry in answer)
