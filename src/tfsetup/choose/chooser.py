"""Gives the best candidate, is told why it will not do, and gives the next. If none is left, it advises."""

import dataclasses
from collections.abc import Collection, Sequence

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.first_plan import first_plan, with_any_release
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.resolver import Resolver
from tfsetup.choose.search import Search
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.environment.venv import CondaEnvironment
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits, RetryWith, Step, TfsetupError
from tfsetup.model.hints import Loosened
from tfsetup.model.plan import Backend, Rejection
from tfsetup.model.proof import Remedy
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.uv_failures import BuildFailed
from tfsetup.plan.planner import USE_THE_CPU
from tfsetup.request.options import without_gpu_options


class Chooser:
    def __init__(self, inputs: Inputs, resolver: Resolver, rejections: tuple[Rejection, ...] = ()) -> None:
        self.inputs = inputs
        self._resolver = resolver
        self._rejections = rejections
        self._backend: Backend | None = None  # set once a candidate has failed its verification

    def plan(self) -> Choice:
        """The candidate that `next` starts from, without asking the index. Raises NothingFits if there is none."""
        # A stack that has failed is no reason to leave the project's file.
        choice = (plan_choice if self._backend else first_plan)(self.inputs, self._rejections)
        self.inputs, plan = choice.inputs, choice.plan
        stack = plan.stack.name if plan.stack else None
        # --allow-unsupported can bring back one that has failed.
        has_failed = any(
            failure.tensorflow == plan.tensorflow and failure.stack in (stack, None)
            for failure in choice.source.failures
        )
        if has_failed or self._backend not in (None, plan.backend):  # the GPU is never given up for the CPU
            raise NothingFits("verification-failed", "every candidate for this device has failed its verification")
        return choice

    def next(self) -> Choice:
        """The best candidate that is not rejected and that resolves. Raises NothingFits if there is none."""
        choice = self.plan()
        if not choice.wants_newest_patch and choice.is_installed:
            return choice
        try:
            return self._search(choice) if choice.is_open else self._resolve(choice)
        except NothingFits as refusal:
            if refusal.code == "requirements-clash" and (change := change_for_conda(choice, self._resolver)):
                refusal.steps.insert(0, change)
            raise

    def reject(self, choice: Choice, rejection: Rejection) -> None:
        """What the search ruled out on its way to `choice` stays ruled out, so it is not resolved again."""
        if rejection.code == "no-python":
            # From now on only installed Pythons count, and the search has to start again with those.
            self.inputs = dataclasses.replace(self.inputs, missing_python="refuse")
            self._rejections = choice.source.failures
            return
        self._rejections = (*choice.source.rejections, rejection)
        if rejection.code == "verification-failed":
            self._backend = choice.plan.backend

    def cure(self, failed: Choice, remedy: Remedy, *, is_for_check: bool) -> Choice | None:
        """The next candidate, for a project's code that has failed. None if the remedy cannot be had."""
        from tfsetup.choose.cure import cures

        options = cures(failed, remedy, is_for_check=is_for_check) if isinstance(failed.source, Resolve) else ()
        for inputs, rejections in options:
            choice = self._next_with(inputs, rejections)
            is_as_meant = choice and not (rejections and minor_of(choice.plan.tensorflow) not in remedy.releases)
            if choice and is_as_meant and choice.plan.backend == failed.plan.backend and choice.plan != failed.plan:
                return self._adopt(choice)
        return None

    def with_other_day(self, failed: Choice, packages: Collection[str], tried: Sequence[Choice]) -> Choice | None:
        """The same release, with a version of one of `packages` that has not been tried. None if there is none."""
        from tfsetup.choose.cure import other_days

        def versions(choice: Choice) -> list[str | None]:
            return [choice.lock.versions.get(name) if choice.lock else None for name in packages]

        for inputs in other_days(failed):
            choice = self._next_with(inputs)
            if (
                choice
                and choice.plan.tensorflow == failed.plan.tensorflow
                and versions(choice) not in map(versions, tried)
            ):
                return self._adopt(choice)
        return None

    def without_inferred(self) -> Choice | None:
        """None if there are no such packages."""
        folder = self.inputs.folder
        if not (folder and (lines := [line for line in folder.added_lines if folder.now(line)])):
            return None
        changes = dict.fromkeys(lines, Loosened("", "the verification failed with them"))
        choice = self._next_with(self.inputs.with_folder(folder.with_changes(changes)))
        return choice and self._adopt(choice)

    def without_build(self, error: BuildFailed) -> Choice | None:
        """For a source that fails only when it is installed. None unless the folder's lines can do without it."""
        from tfsetup.choose.mend import after_failed_build

        folder = self.inputs.folder
        if folder is None or error.package in (*folder.own, *folder.unbuildable):
            return None
        choice = self._next_with(self.inputs.with_folder(after_failed_build(folder, error)))
        return choice and self._adopt(choice)

    def _next_with(self, inputs: Inputs, rejections: tuple[Rejection, ...] = ()) -> Choice | None:
        try:
            return Chooser(inputs, self._resolver, self._lasting_rejections() + rejections).next()
        except (NothingFits, BuildFailed):
            return None

    def _adopt(self, choice: Choice) -> Choice:
        self.inputs, self._rejections = choice.inputs, choice.source.rejections
        return choice

    def _lasting_rejections(self) -> tuple[Rejection, ...]:
        """Those that other requirements would not change."""
        return tuple(each for each in self._rejections if each.code in ("verification-failed", "check-failed"))

    def _search(self, first: Choice) -> Choice:
        search = Search(self._resolver)
        found = search.strictly(first)
        if first.inputs.folder:
            found = self._search_with_folder(first, found)
        if found := found or search.relaxed(first):
            return found
        if unbound := with_any_release(first.inputs):
            self.inputs = unbound
            return self.next()
        raise explain_failed_search(first, search)

    def _search_with_folder(self, first: Choice, found: Choice | None) -> Choice | None:
        """A line that nobody has vouched for is loosened sooner than compiled."""
        from tfsetup.choose.mend import Mender, without_doubles

        inputs = without_doubles(found) if found else Mender(self._resolver, first).run()
        while inputs:
            found = Search(self._resolver).best(plan_choice(inputs, first.source.rejections))
            inputs = without_doubles(found) if found else None
        if found:
            self.inputs = found.inputs
        return found

    def _resolve(self, choice: Choice) -> Choice:
        try:
            return dataclasses.replace(choice, lock=self._resolver.lock(choice, strict=False))
        except ResolutionConflict as conflict:
            raise conflict.with_uv_output() from None


def explain_failed_search(first: Choice, search: Search) -> TfsetupError:
    error, ruled_out = search.error(), search.rejections
    if wider := _wider_request(first, search):
        error.steps.insert(0, wider)
    elif _works_on_the_cpu(first, search, ruled_out):
        error.steps.append(USE_THE_CPU)
    return error


def _wider_request(first: Choice, search: Search) -> Step | None:
    """Where the user or the venv has fixed the release or the Python, the options that would work."""
    given, plan = first.inputs.options.request, first.plan
    if not (given.tensorflow or given.python or first.state.python):
        return None
    inputs = first.inputs.with_request(replace(given, tensorflow="", python=None), upgrade=True)
    try:
        found = search.best(plan_choice(inputs, first.source.rejections))
    except TfsetupError:
        return None
    if found is None or found.plan.backend != plan.backend:
        return None
    options = []
    if found.plan.tensorflow != plan.tensorflow:
        options += ["--tf", minor_of(found.plan.tensorflow)]
    if found.plan.python != plan.python:
        options += ["--python", found.plan.python]
    return RetryWith("These packages work with", tuple(options)) if options else None


def _works_on_the_cpu(first: Choice, search: Search, ruled_out: tuple[Rejection, ...]) -> bool:
    """The search never gives up the GPU, but the user may. That helps only through a release that was not tried."""
    if not accelerator_of(first.plan).is_gpu:
        return False
    request = replace(without_gpu_options(first.inputs.options.request), target="cpu")
    try:
        return search.best(plan_choice(first.inputs.with_request(request), ruled_out)) is not None
    except TfsetupError:
        return False


def change_for_conda(choice: Choice, resolver: Resolver) -> str | None:
    """Resolves again with conda's packages free to move, and gives the conda command that moves them."""
    environment, installed = choice.state.venv, choice.installed_constraints
    if not isinstance(environment, CondaEnvironment):
        return None
    needs = tuple(need for need in installed.requirements if not need.from_conda)
    try:
        lock = resolver.lock(choice, strict=False, installed=dataclasses.replace(installed, requirements=needs))
    except TfsetupError:
        return None
    wanted = []
    for name, package in choice.state.packages.items():
        version = lock.versions.get(name)
        if package.conda_name and version and Version(version) != package.parsed_version:
            # conda's channels may lack the index's very patch release. Only a lock insists on it.
            wanted.append(
                f"{package.conda_name}={minor_of(version) if isinstance(choice.source, Resolve) else version}"
            )
    return f"Change conda's packages:  {environment.command('install', *wanted)}" if wanted else None
