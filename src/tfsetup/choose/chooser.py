"""Gives the best candidate, is told why it will not do, and gives the next. If none is left, it advises."""

import dataclasses

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.resolver import Resolver
from tfsetup.choose.search import Search
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.environment.venv import CondaEnvironment
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits, RetryWith, Step, TfsetupError
from tfsetup.model.plan import Backend, Rejection
from tfsetup.packages.conflict import ResolutionConflict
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
        choice = plan_choice(self.inputs, self._rejections)
        plan = choice.plan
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

    def _search(self, first: Choice) -> Choice:
        search = Search(self._resolver)
        if found := search.best(first):
            return found
        raise explain_failed_search(first, search)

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
