"""The releases to try for a project's lock, the best first."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.state import VenvState
from tfsetup.install.decide import Choice, decide_for_any_machine
from tfsetup.install.search import search, wants_newest_patch
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.plan import Plan, Unresolved
from tfsetup.packages.uv import Uv
from tfsetup.recipes.schema import Recipes
from tfsetup.request.options import InstallOptions
from tfsetup.tools.project.gpus import gained_with, name_gpus
from tfsetup.tools.project.resolver import uv_for


def cannot_lock(platform: str, error: TfsetupError) -> TfsetupError:
    """The resolver's own advice names options of `install`."""
    fix = "Loosen a requirement, give it a marker for the platforms that it suits, or change `tf` or `python`."
    return NothingFits(error.code, f"the project cannot be locked for {platform}\n{error.message}", fix)


@dataclass(frozen=True)
class Chooser:
    install: InstallOptions  # of the project, for one described machine
    recipes: Recipes
    uv: Uv
    scratch: Path

    def choices(self, kept: str | None, passed_over: Mapping[str, TfsetupError]) -> Iterator[Plan]:
        """The caller adds each that will not do to `passed_over`. It raises if there is none at all."""
        if kept:
            request = self.install.request
            same = replace(request, tensorflow=",".join(filter(None, (request.tensorflow, f"=={kept}"))))
            with contextlib.suppress(NothingFits):  # the project now asks for another
                yield _decide(dataclasses.replace(self.install, request=same)).plan
        while True:
            reasons = {release: error.summary.removeprefix("the project ") for release, error in passed_over.items()}
            ruled_out = tuple(Unresolved(minor_of(release), None, why) for release, why in reasons.items())
            try:
                decision = self._search(_decide(dataclasses.replace(self.install, unresolved=ruled_out)))
            except NothingFits as refusal:
                if not passed_over:
                    raise cannot_lock(self.install.machines[0].platform, refusal) from None
                return
            if decision.plan.tensorflow in passed_over:
                return
            if (wider := self._for_more_gpus(decision)) and wider.tensorflow not in passed_over:
                yield wider
            yield decision.plan

    def _search(self, decision: Choice) -> Choice:
        if not (decision.plan.requirements or decision.plan.constraints or wants_newest_patch(decision)):
            return decision
        return search(decision, _decide, lambda each: uv_for(each.plan, self.uv), self.scratch)

    def _for_more_gpus(self, decision: Choice) -> Plan | None:
        """The release before, if it serves GPUs that this one does not, and the packages go with it as well."""
        if self.install.request.target == "cpu":
            return None
        release, job = decision.plan.tensorflow, decision.job

        def without_it(reason: str) -> Choice:
            unresolved = (*job.unresolved, Unresolved(minor_of(release), None, reason))
            return _decide(dataclasses.replace(job, unresolved=unresolved))

        with contextlib.suppress(NothingFits):
            older = without_it("").plan.tensorflow
            if gained := gained_with(older, release, self.recipes):
                plan = self._search(without_it(f"cannot use these GPUs: {name_gpus(gained)}")).plan
                is_that_one = minor_of(plan.tensorflow) == minor_of(older)
                return plan if is_that_one and plan.warnings == decision.plan.warnings else None
        return None


def _decide(job: InstallOptions) -> Choice:
    decision = decide_for_any_machine(job, VenvState(), missing_python="assume")
    if not decision.plan.qualified:
        message = f"TensorFlow {decision.plan.tensorflow} has no recipe, so nothing says what other machines need"
        raise NothingFits("no-recipe", message, "Set `tf` to a release that `tfsetup recipes` lists.")
    return decision
