"""Chooses and resolves for machines that are somewhere else, as `install` would there."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.state import VenvState
from tfsetup.install.decide import Choice, decide_for_any_machine
from tfsetup.install.search import search
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Attempt
from tfsetup.packages.platforms import Target, target_of
from tfsetup.packages.uv import Uv
from tfsetup.request.options import InstallOptions


def machines_of(decision: Choice) -> Sequence[Machine]:
    return decision.merged.machines or (decision.machine,)


def uv_and_target(decision: Choice, uv: Uv) -> tuple[Uv, Target]:
    target = target_of(machines_of(decision), decision.plan.python)
    return target.applied_to(uv, decision.plan), target


def resolve_for(job: InstallOptions, uv: Uv, scratch: Path) -> Choice:
    """The decision has its lock."""

    def target_for(decision: Choice) -> tuple[Uv, list[str]]:
        own_uv, target = uv_and_target(decision, uv)
        return own_uv, target.uv_options

    return search(_decide(job), _decide, target_for, scratch)


def _decide(job: InstallOptions) -> Choice:
    """A Python that the machines have comes before a newer release."""
    with contextlib.suppress(NothingFits):
        return decide_for_any_machine(job, VenvState(), missing_python="refuse")
    return decide_for_any_machine(job, VenvState(), missing_python="assume")


def next_candidates(first: Choice, count: int, uv: Uv, scratch: Path) -> list[Choice]:
    """Up to `count` that `install` would try in turn, if each failed on the GPU. They keep the first's Python."""
    found = [first]
    while len(found) <= count and (stack := found[-1].plan.cuda):
        given_up = (*found[-1].job.given_up, Attempt(found[-1].plan.tensorflow, stack.name, ()))
        request = replace(first.job.request, python=first.plan.python, target="gpu")
        try:
            following = resolve_for(dataclasses.replace(first.job, request=request, given_up=given_up), uv, scratch)
        except NothingFits:
            break
        plan = following.plan
        if plan.cuda is None or Attempt(plan.tensorflow, plan.cuda.name, ()) in given_up:
            break
        found.append(following)
    return found[1:]
