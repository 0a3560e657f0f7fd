"""NVIDIA's wheels, by name."""

import re
from collections.abc import Collection, Iterable

from tfsetup.model.plan_record import PlanRecord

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
