"""Tries the releases and Pythons that the user left open, until their requirements resolve."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.accelerators.known import accelerator_of
from tfsetup.install.changes import packages_are_current
from tfsetup.install.decide import Choice, decide
from tfsetup.install.package_work import installed_python, lock_inputs, make_uv, python_options, with_lock
from tfsetup.model.base import minor_of
from tfsetup.model.errors import InstallFailed, NothingFits, TfsetupError
from tfsetup.model.fixes import RetryWith, Step
from tfsetup.model.plan import Unresolved
from tfsetup.model.progress import Progress
from tfsetup.model.requirement import OFFICIAL_BUILDS, in_short, name_of
from tfsetup.packages import uv_failures
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.freshness import HeldBack, held_back
from tfsetup.packages.lock import Lock
from tfsetup.packages.resolve import resolve
from tfsetup.packages.unqualified import with_release_pinned
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_resolver import UvResolver
from tfsetup.plan.planner import USE_THE_CPU
from tfsetup.plan.requirements import is_old
from tfsetup.request.merge import without_gpu_options
from tfsetup.request.options import InstallOptions

Replan = Callable[[InstallOptions], Choice]
TargetFor = Callable[[Choice], tuple[Uv, Sequence[str]]]  # with uv's options for the Python and the platform
_MOST_RELEASES_FOR_FRESHNESS = 6


def choose(decision: Choice, progress: Progress) -> Choice:
    """For an install on this machine. It needs no network where there is nothing to resolve or to choose."""
    plan, source = decision.plan, decision.source
    wants_newest = wants_newest_patch(decision)
    is_open = plan.requirements or plan.constraints or decision.request.sources.overrides or not plan.qualified
    is_open = is_open or any(package.conda_name for package in decision.state.packages.values())
    if not source.chooses_packages or source.keeps_installed:
        return decision
    if not wants_newest and (not is_open or packages_are_current(decision)):
        return decision
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as folder:
        return search(
            decision,
            lambda job: decide(job, decision.missing_python),
            lambda each: (make_uv(each, Path(folder), progress), python_options(each, installed_python(each))),
            Path(folder),
        )


def wants_newest_patch(decision: Choice) -> bool:
    """Under --upgrade and `--tf latest`. A venv that only remembers `latest` stays as it is."""
    job = decision.job
    is_new = decision.state.installed_release is None
    return job.upgrade or job.request.tensorflow == "" or (is_new and decision.request.tensorflow == "")


def search(decision: Choice, replan: Replan, target_for: TargetFor, scratch: Path) -> Choice:
    """The best decision that resolves, with its lock. Its job holds the candidates that were ruled out."""
    searcher = _Search(replan, target_for, scratch)
    if found := searcher.best(decision):
        return found
    error = searcher.error()
    wider = _wider_request(decision, dataclasses.replace(searcher, failures=[]))
    error.steps = [*wider, *error.steps, *([] if wider else _without_the_gpu(decision, searcher))]
    raise error


@dataclass(frozen=True)
class _Failure:
    error: TfsetupError
    unresolved: Unresolved
    release: str


@dataclass
class _Search:
    replan: Replan
    target_for: TargetFor
    scratch: Path
    failures: list[_Failure] = field(default_factory=list)
    _alone: dict[tuple[str, bool], Lock | TfsetupError] = field(default_factory=dict)

    def best(self, first: Choice) -> Choice | None:
        """Any candidate that resolves as it is comes before one that needs a compiler or a waived limit."""
        found = self._walk(first, strict=True)
        errors = (failure.error for failure in self.failures)
        has_conda_lines = bool(first.request.sources.from_conda)
        if found is None and any(
            each.can_relax if isinstance(each, ResolutionConflict) else has_conda_lines for each in errors
        ):
            return self._walk(first, strict=False)
        return found

    def error(self) -> TfsetupError:
        """The most telling failure: the first in which the user's requirements were sound by themselves."""
        if not self.failures:
            message = "the index lacks the packages of every other release that you allow"
            return NothingFits("no-solution", message, "Give another --index-url.")
        failure = next((each for each in self.failures if each.unresolved.release), self.failures[0])
        error = failure.error
        releases = dict.fromkeys(each.release for each in self.failures if each.unresolved.release)
        if len(releases) > 1:
            error.message += f"\nNo other release that you allow will do either: {len(releases)} were tried."
        return error.with_proof() if isinstance(error, ResolutionConflict) else error

    def _walk(self, first: Choice, *, strict: bool) -> Choice | None:
        stale: list[tuple[Choice, list[HeldBack]]] = []
        decision: Choice | None = first
        while decision and len(stale) < _MOST_RELEASES_FOR_FRESHNESS:
            try:
                found = self._resolve(decision, strict)
            except (ResolutionConflict, InstallFailed) as error:
                unresolved = self._rule_out(decision, error, strict)
            else:
                behind = self._held_back(found, strict)
                if not behind:
                    return found
                stale.append((found, behind))
                if not self._older_may_help(found, strict):
                    break
                unresolved = Unresolved(minor_of(found.plan.tensorflow), None, f"would hold {_describe(behind)}")
            decision = self._next(decision, unresolved)
            if stale and decision and is_old(decision.plan.tensorflow) and not is_old(stale[0][0].plan.tensorflow):
                break  # a fresher package is no cause for an old release
        if not stale:
            return None
        found, behind = min(stale, key=lambda pair: len(pair[1]))
        warning = f"TensorFlow {found.plan.tensorflow} holds {_describe(behind)}."
        return dataclasses.replace(found, plan=replace(found.plan, warnings=(*found.plan.warnings, warning)))

    def _resolve(self, decision: Choice, strict: bool) -> Choice:
        uv, target = self.target_for(decision)
        if decision.plan.qualified and wants_newest_patch(decision):
            decision = self._with_newest_patch(decision, UvResolver(uv, self.scratch, target))
        if not decision.plan.qualified:
            stays = decision.plan.tensorflow == decision.state.installed_release and not decision.job.upgrade
            plan = with_release_pinned(
                decision.plan, decision.request, UvResolver(uv, self.scratch, target), stays=stays
            )
            decision = dataclasses.replace(decision, plan=plan)
        inputs = dataclasses.replace(lock_inputs(decision, uv, self.scratch, target), strict=strict)
        return with_lock(decision, decision.source.make_lock(inputs))

    def _with_newest_patch(self, decision: Choice, resolver: UvResolver) -> Choice:
        plan, job = decision.plan, decision.job
        if plan.build is None or plan.build.distribution not in OFFICIAL_BUILDS:
            return decision
        newer = f"{plan.build.distribution}>{plan.tensorflow},=={minor_of(plan.tensorflow)}.*"
        finished = resolver.run([newer], ["--no-deps", "--only-binary=:all:", "--prerelease=disallow"])
        if not finished.ok and uv_failures.cause_of(finished).code != "no-solution":
            raise uv_failures.failure(finished)
        patches = (
            [Version(entry.version).public for entry in resolver.entries() if entry.version] if finished.ok else []
        )
        return (
            self.replan(dataclasses.replace(job, newer_patches=(*patches, *job.newer_patches))) if patches else decision
        )

    def _next(self, decision: Choice, unresolved: Unresolved) -> Choice | None:
        job = decision.job
        if unresolved in job.unresolved or (unresolved.release, unresolved.python) == (None, None):
            return None
        try:
            following = self.replan(dataclasses.replace(job, unresolved=(*job.unresolved, unresolved)))
        except NothingFits:
            return None
        return following if following.plan.backend == decision.plan.backend else None

    def _rule_out(self, decision: Choice, error: TfsetupError, strict: bool) -> Unresolved:
        """As many candidates as the failure speaks against, so that few have to be tried."""
        release: str | None = minor_of(decision.plan.tensorflow)
        if error.code == "no-solution" and decision.job.unresolved:  # a mirror need not have the older releases
            return Unresolved(release, None, "is not on the index with all its packages")
        if isinstance(error, InstallFailed) and error.code != "build-failed":
            raise error
        if isinstance(alone := self._without_recipe(decision, strict), TfsetupError):
            error, release = alone, None
        if isinstance(error, ResolutionConflict):
            python = decision.plan.python if error.depends_on_python else None
            reason = f"does not go with {in_short(error.culprits, 3) or 'your requirements'}"
        else:
            python, reason = decision.plan.python, f"fails, since {error.summary}"
        unresolved = Unresolved(release, python, reason)
        self.failures.append(_Failure(error, unresolved, minor_of(decision.plan.tensorflow)))
        return unresolved

    def _without_recipe(self, decision: Choice, strict: bool) -> Lock | TfsetupError:
        """What the user's requirements come to on this Python by themselves, with no recipe."""
        key = (decision.plan.python, strict)
        if key not in self._alone:
            uv, target = self.target_for(decision)
            plan = replace(decision.plan, packages={}, limits=(), add_ons=(), source_pins={})
            try:
                self._alone[key] = resolve(plan, decision.request, uv, self.scratch, target, strict=strict)
            except (ResolutionConflict, InstallFailed) as error:
                if isinstance(error, InstallFailed) and error.code != "build-failed":
                    raise
                self._alone[key] = error
        return self._alone[key]

    def _older_may_help(self, found: Choice, strict: bool) -> bool:
        """Only if the requirements, left alone, take an older version of something that this release brings."""
        alone, lock = self._without_recipe(found, strict), found.lock
        assert isinstance(alone, Lock)
        assert lock is not None
        ours = {name: lock.versions[name] for name in found.plan.packages if name in lock.versions}
        ours["tensorflow"] = found.plan.tensorflow
        return any(Version(alone.versions.get(name, version)) < Version(version) for name, version in ours.items())

    def _held_back(self, found: Choice, strict: bool) -> list[HeldBack]:
        """A package that the recipe has a word on follows the release, and one that stays as installed is no news."""
        plan, lock = found.plan, found.lock
        assert lock is not None
        names = {name_of(line) for line in plan.requirements if "==" not in line.partition(";")[0] or "*" in line}
        names -= {*plan.packages, *(limit.package for limit in plan.limits)}
        if not found.job.upgrade:
            names -= found.state.packages.keys()
        if not names or isinstance(alone := self._without_recipe(found, strict), TfsetupError):
            return []
        uv, target = self.target_for(found)
        resolver = UvResolver(uv.with_sources(found.request.sources, plan), self.scratch, target)
        return held_back(lock, alone, names, resolver)


def _describe(behind: list[HeldBack]) -> str:
    return in_short((f"{each.package} back at {each.version} (from {each.newest})" for each in behind), 3)


def _wider_request(decision: Choice, searcher: _Search) -> list[Step]:
    """Where the user or the venv has fixed the release or the Python, the choice that would work."""
    job, plan = decision.job, decision.plan
    if not (job.request.tensorflow or job.request.python or decision.state.python):
        return []
    request = replace(job.request, tensorflow="", python=None)
    try:
        found = searcher.best(searcher.replan(dataclasses.replace(job, request=request, upgrade=True)))
    except TfsetupError:
        return []
    if found is None or found.plan.backend != plan.backend:
        return []
    options = ["--tf", minor_of(found.plan.tensorflow)] if found.plan.tensorflow != plan.tensorflow else []
    options += ["--python", found.plan.python] if found.plan.python != plan.python else []
    return [RetryWith("These packages work with", tuple(options))] if options else []


def _without_the_gpu(decision: Choice, searcher: _Search) -> list[Step]:
    """The search never gives up the GPU, but the user may. That helps only through a release that was not tried."""
    job = decision.job
    if not accelerator_of(decision.plan).is_gpu:
        return []
    ruled_out = tuple(failure.unresolved for failure in searcher.failures)
    request = replace(without_gpu_options(job.request), target="cpu")
    try:
        found = searcher.best(searcher.replan(dataclasses.replace(job, request=request, unresolved=ruled_out)))
    except TfsetupError:
        return []
    return [USE_THE_CPU] if found else []
