"""The plan for the installed release, or else for the nearest one that can work."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from tfsetup.accelerators.planner_input import ExistingVenv, PlannerInput
from tfsetup.model.base import numbers
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Plan
from tfsetup.model.request import Request
from tfsetup.plan.planner import make_plan
from tfsetup.tools.doctor.context import Context


def nearest_plan(context: Context, request: Request, described: Sequence[Machine] = ()) -> Plan | None:
    """For the environment's Python. Without a TensorFlow in it, the newest release is the nearest."""
    known = {recipe.minor for recipe in context.recipes.releases}
    installed = context.facts.get("release") or max(known, key=numbers)
    releases = sorted({installed, *known}, key=numbers, reverse=True)
    machines, venv = described or [context.machine], ExistingVenv(context.python)
    for minor in sorted(releases, key=lambda release: abs(releases.index(release) - releases.index(installed))):
        wanted = replace(request, tensorflow=f"=={minor}.*")
        with contextlib.suppress(NothingFits):
            return make_plan(PlannerInput(machines, wanted, context.recipes, described=bool(described), venv=venv))
    return None
