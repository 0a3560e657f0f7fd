"""Tries the releases and Pythons that the user left open, until their requirements resolve."""

import dataclasses
from dataclasses import dataclass

from packaging.version import Version

from tfsetup.choose.ceiling import Ceiling, rejection_of
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.resolver import Resolver
from tfsetup.model.base import minor_of
from tfsetup.model.errors import InstallFailed, NothingFits, TfsetupError
from tfsetup.model.plan import Plan, Rejection
from tfsetup.model.requirement import OFFICIAL_BUILDS, in_short, name_of
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.lock import Lock
from tfsetup.packages.published import HeldBack
from tfsetup.plan.limits import with_add_ons
from tfsetup.plan.requirements import is_old

_MOST_RELEASES_FOR_FRESHNESS = 6


@dataclass(frozen=True)
class _Failure:
    error: TfsetupError
    rejection: Rejection


class Search:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._failures: list[_Failure] = []
        self._without_recipe: dict[tuple[str, bool], Lock | TfsetupError] = {}  # by Python and strictness

    @property
    def rejections(self) -> tuple[Rejection, ...]:
        return tuple(failure.rejection for failure in self._failures)

    @property
    def fails_without_recipe(self) -> bool:
        return all(failure.rejection.tensorflow is None for failure in self._failures)

    def best(self, first: Choice) -> Choice | None:
        """Any candidate that resolves as it is comes before one that needs a compiler or a waived limit."""
        return self.strictly(first) or self.relaxed(first)

    def strictly(self, first: Choice) -> Choice | None:
        if below := self._skip_to_fresh_packages(first):
            found = self._walk(below, strict=True)
            if found and not found.warnings:
                return found
        self._failures = []
        return self._walk(first, strict=True)

    def relaxed(self, first: Choice) -> Choice | None:
        """After `strictly` has failed."""
        has_conda_lines = bool(first.request.sources.from_conda)
        for failure in self._failures:
            if failure.error.can_relax if isinstance(failure.error, ResolutionConflict) else has_conda_lines:
                return self._walk(first, strict=False)
        return None

    def error(self) -> TfsetupError:
        """The most useful failure: the first in which the user's requirements were sound by themselves."""
        if not self._failures:
            message = "the index lacks the packages of every other release that you allow"
            return NothingFits("no-solution", message, "Give another --index-url.")
        of_releases = [failure for failure in self._failures if failure.rejection.tensorflow]
        error = (of_releases or self._failures)[0].error
        releases = {minor_of(str(failure.rejection.tensorflow)) for failure in of_releases}
        if len(releases) > 1:
            error.message += f"\nNo other release that you allow will do either: {len(releases)} were tried."
        return error.with_uv_output() if isinstance(error, ResolutionConflict) else error

    def _skip_to_fresh_packages(self, first: Choice) -> Choice | None:
        """The first candidate that recent versions of the user's packages allow, if those rule out `first`.

        To find that a release does not resolve at all, uv has to read every old version of those packages.
        """
        unpinned = _unpinned_names(first, first.plan)
        if not (unpinned and first.plan.qualified) or isinstance(alone := self._alone(first, True), TfsetupError):
            return None
        ceiling = Ceiling(first, alone, self._resolver)
        if not ceiling.releases_above or is_old(ceiling.release):  # a newer package is not worth an old release
            return None
        conflict = ceiling.conflict_with_fresh(unpinned)
        return _next_candidate(first, ceiling.rejections(conflict)) if conflict else None

    def _walk(self, first: Choice, *, strict: bool) -> Choice | None:
        """The first candidate that resolves and holds no package back. Failing that, the one that holds the fewest."""
        stale: list[tuple[Choice, list[HeldBack]]] = []
        choice: Choice | None = first
        while choice and len(stale) < _MOST_RELEASES_FOR_FRESHNESS:
            try:
                found, lock = self._resolve(choice, strict)
            except (ResolutionConflict, InstallFailed) as error:
                rejections = self._rule_out(choice, error, strict)
            else:
                behind = self._held_back(found, lock, strict)
                if not behind:
                    return found
                stale.append((found, behind))
                if not self._older_may_help(found, lock, strict):
                    break
                rejections = [Rejection("requirements-clash", f"would hold {_describe(behind)}", found.plan.tensorflow)]
            choice = _next_candidate(choice, rejections)
            if stale and choice and is_old(choice.plan.tensorflow) and not is_old(stale[0][0].plan.tensorflow):
                break  # a newer package is not worth an old release
        if not stale:
            return None
        found, behind = min(stale, key=lambda pair: len(pair[1]))
        return dataclasses.replace(found, warnings=(f"TensorFlow {found.plan.tensorflow} holds {_describe(behind)}.",))

    def _resolve(self, choice: Choice, strict: bool) -> tuple[Choice, Lock]:
        plan, source = choice.plan, choice.source
        looks_for_patch = plan.qualified and choice.wants_newest_patch and plan.build.distribution in OFFICIAL_BUILDS
        if looks_for_patch and (patch := self._resolver.newer_patch(choice)):
            choice = plan_choice(choice.inputs, source.rejections, (patch, *source.newer_patches))
        if not choice.plan.qualified:
            choice = dataclasses.replace(choice, plan=self._resolver.pin_unqualified(choice))
        lock = self._resolver.lock(choice, strict=strict)
        return dataclasses.replace(choice, lock=lock), lock

    def _rule_out(self, choice: Choice, error: TfsetupError, strict: bool) -> list[Rejection]:
        """As many candidates as the failure speaks against, so that few have to be tried."""
        release: str | None = choice.plan.tensorflow
        is_fallback = any(rejection.stack is None for rejection in choice.source.rejections)
        if error.code == "no-solution" and is_fallback:  # a mirror need not have the older releases
            return [Rejection(error.code, "is not on the index with all its packages", release)]
        if isinstance(error, InstallFailed) and error.code != "build-failed":
            raise error
        if isinstance(alone := self._alone(choice, strict), TfsetupError):
            error, release = alone, None
        failures = [_Failure(error, _rejection_of(error, release, choice.plan.python))]
        if isinstance(alone, Lock):
            ceiling = Ceiling(choice, alone, self._resolver)
            if len(ceiling.releases_above) > 1 and (conflict := ceiling.conflict(strict=strict)):
                failures += (_Failure(conflict, rejection) for rejection in ceiling.rejections(conflict))
        self._failures += failures
        return [failure.rejection for failure in failures]

    def _alone(self, choice: Choice, strict: bool) -> Lock | TfsetupError:
        key = (choice.plan.python, strict)
        if key not in self._without_recipe:
            try:
                self._without_recipe[key] = self._resolver.lock_without_recipe(choice, strict=strict)
            except (ResolutionConflict, InstallFailed) as error:
                if isinstance(error, InstallFailed) and error.code != "build-failed":
                    raise
                self._without_recipe[key] = error
        return self._without_recipe[key]

    def _older_may_help(self, found: Choice, lock: Lock, strict: bool) -> bool:
        """Only if the requirements, left alone, take an older version of something that this release brings."""
        alone = self._alone(found, strict)
        assert isinstance(alone, Lock)
        ours = {name: version for name, version in lock.versions.items() if name in found.plan.packages}
        ours["tensorflow"] = found.plan.tensorflow
        return any(Version(alone.versions.get(name, version)) < Version(version) for name, version in ours.items())

    def _held_back(self, found: Choice, lock: Lock, strict: bool) -> list[HeldBack]:
        names = _unpinned_names(found, with_add_ons(found.plan, lock.versions))
        if not names or isinstance(alone := self._alone(found, strict), TfsetupError):
            return []
        return self._resolver.held_back(found, lock, alone, names)


def _rejection_of(error: TfsetupError, release: str | None, python: str) -> Rejection:
    if isinstance(error, ResolutionConflict):
        return rejection_of(error, release, python)
    return Rejection(error.code, f"fails, since {error.summary}", release, python)


def _unpinned_names(choice: Choice, plan: Plan) -> set[str]:
    """The user's packages that should be recent. Those that the recipe pins or limits follow the release."""
    if plan.period:
        return set()
    names = {name_of(line) for line in plan.requirements if "==" not in line.partition(";")[0] or "*" in line}
    names -= {*plan.all_packages, *(limit.package for limit in plan.limits)}
    if folder := choice.inputs.folder:  # nobody has asked for these, so they do not hold the release back
        names -= set(map(name_of, folder.added_lines))
    if not choice.inputs.options.upgrade:
        names -= choice.state.packages.keys()  # they stay as they are installed
    return names


def _next_candidate(choice: Choice, rejections: list[Rejection]) -> Choice | None:
    """For the same device, since the search never gives up the GPU."""
    source, rejection = choice.source, rejections[0]
    if rejection in source.rejections or (rejection.tensorflow, rejection.python) == (None, None):
        return None
    try:
        following = plan_choice(choice.inputs, (*source.rejections, *rejections), source.newer_patches)
    except NothingFits:
        return None
    return following if following.plan.backend == choice.plan.backend else None


def _describe(behind: list[HeldBack]) -> str:
    return in_short((f"{held.package} back at {held.version} (from {held.newest})" for held in behind), 3)
