"""What the user could ask for instead, when no candidate is left."""

import dataclasses

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.resolver import Resolver
from tfsetup.choose.search import Search
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.environment.venv import CondaEnvironment
from tfsetup.model.base import minor_of
from tfsetup.model.errors import RetryWith, Step, TfsetupError
from tfsetup.model.plan import Rejection
from tfsetup.plan.refusal import USE_THE_CPU
from tfsetup.request.options import without_gpu_options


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
