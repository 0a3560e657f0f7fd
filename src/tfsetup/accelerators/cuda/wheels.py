"""NVIDIA's wheels, by name.

A process holds one copy of each CUDA library, so TensorFlow's must also serve PyTorch or JAX if it can.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from packaging.version import Version

from tfsetup.model.plan import Constraint, Plan, outside_limits
from tfsetup.model.records import PlanRecord

_CUDA_WHEEL = re.compile(r"(nvidia-[a-z0-9-]+)-cu(1[1-9])")
_CUDA_MAJORS = (11, 12, 13)


def cuda_family(name: str) -> str | None:
    """The name without its CUDA major. Wheels of one family write the same files."""
    match = _CUDA_WHEEL.fullmatch(name)
    return match[1] if match else None


def rival_wheels(names: Collection[str]) -> list[str]:
    """The wheels for other CUDA majors that would overwrite the files of `names`."""
    families = filter(None, map(cuda_family, names))
    return [name for family in families for major in _CUDA_MAJORS if (name := f"{family}-cu{major}") not in names]


# Each keeps its file name from one CUDA major to the next, and a process can load only one of that name.
_SHARED_ACROSS_MAJORS = ("nvidia-cudnn", "nvidia-nccl")


def stack_of(plan: PlanRecord) -> dict[str, str]:
    """The record's NVIDIA wheels, with their versions. tfsetup 0.1.0 did not list their names."""
    if plan.cuda is None:
        return {}
    names = plan.cuda.packages or tuple(filter(cuda_family, plan.packages))
    return {name: plan.packages[name] for name in names if name in plan.packages}


def twins_of(name: str, others: Iterable[str]) -> list[str]:
    """Those of `others` whose library has the same file name as that of the wheel `name`."""
    family = cuda_family(name)
    is_shared = family in _SHARED_ACROSS_MAJORS
    return [other for other in others if other == name or (is_shared and cuda_family(other) == family)]


@dataclass(frozen=True)
class Twin:
    """A wheel in site-packages whose library has the name of one in the stack."""

    name: str  # in the stack
    other: str
    version: str  # the other's


def find_twins(stack: Collection[str], site: Mapping[str, str]) -> list[Twin]:
    return [Twin(name, other, site[other]) for name in stack for other in twins_of(name, site)]


def floors_for(plan: Plan, site: Mapping[str, str]) -> dict[str, str]:
    """The stack's wheels that have to be newer than their pins, where the GPU's limits allow it.

    A newer library serves code that was built for an older one, and not the other way round.
    """
    stack = plan.stack_packages
    return {
        twin.name: twin.version
        for twin in sorted(find_twins(stack, site), key=lambda twin: Version(twin.version))
        if Version(twin.version) > Version(stack[twin.name]) and not _broken_limit(twin, plan)
    }


def sharing_problems(plan: PlanRecord, stack: Mapping[str, str], site: Mapping[str, str]) -> list[str]:
    """What will not work in one process, with the stack at these versions."""
    twins = find_twins(stack, site)
    newer = [twin for twin in twins if Version(twin.version) > Version(stack[twin.name])]
    older = [twin for twin in twins if twin not in newer and _broken_limit(twin, plan)]
    problems = []
    if newer:
        why = next((f" ({limit.reason.rstrip('.')})" for twin in newer if (limit := _broken_limit(twin, plan))), "")
        ours = ", ".join(f"{twin.name} {stack[twin.name]}" for twin in newer)
        problems.append(
            f"Your packages need {_listed(newer)}, and TensorFlow has {ours}{why}. "
            "Each works in a process of its own. In one process, only one of them can use the GPU."
        )
    if older:
        problems.append(
            f"Your packages bring {_listed(older)}, too old for this TensorFlow. "
            "In one process, import tensorflow first."
        )
    return problems


def _broken_limit(twin: Twin, plan: Plan | PlanRecord) -> Constraint | None:
    return outside_limits({twin.name: twin.version}, plan.limits).get(twin.name)


def _listed(twins: list[Twin]) -> str:
    return ", ".join(f"{twin.other} {twin.version}" for twin in twins)


def beyond_driver(names: Iterable[str], driver_cuda: int | None) -> list[str]:
    """The wheels among `names` whose CUDA is too new for the driver."""
    matches = filter(None, map(_CUDA_WHEEL.fullmatch, names))
    return sorted(match[0] for match in matches if driver_cuda is not None and int(match[2]) > driver_cuda)


def bounds_for_driver(driver_cuda: int) -> tuple[str, ...]:
    """Every CUDA build of PyTorch or JAX that takes NVIDIA's wheels requires cuDNN, whose name has the major."""
    return tuple(f"nvidia-cudnn-cu{major}<0" for major in _CUDA_MAJORS if major > driver_cuda)


def driver_problems(plan: Plan, site: Mapping[str, str]) -> list[str]:
    if not (too_new := beyond_driver(site, plan.driver_cuda)):
        return []
    return [
        f"Your packages need a later CUDA ({too_new[0]}) than the driver's {plan.driver_cuda}, so they cannot use "
        "the GPU. Allow an earlier version of PyTorch or JAX, or upgrade the driver."
    ]
