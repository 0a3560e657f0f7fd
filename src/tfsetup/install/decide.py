"""Reads the venv's state, merges the request with it, and plans. Changes nothing."""

import contextlib
import dataclasses
import os
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.accelerators.known import accelerator_of
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.displacement import lost_python
from tfsetup.environment.previous import read_previous
from tfsetup.environment.state import VenvState, read_state
from tfsetup.install import interpreter
from tfsetup.install.failures import failures_on, to_avoid
from tfsetup.install.package_source import PackageSource, choose_source
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Attempt, Plan
from tfsetup.model.request import Request
from tfsetup.packages.direct_url import line_installed_as
from tfsetup.packages.lock import Lock
from tfsetup.plan.planner import make_plan
from tfsetup.plan.scope import ExistingVenv, MissingPython
from tfsetup.recipes.load import load_recipes
from tfsetup.recipes.schema import Recipes
from tfsetup.request.merge import MergedRequest, merge_request
from tfsetup.request.options import InstallOptions


@dataclass(frozen=True)
class Choice:
    job: InstallOptions
    state: VenvState
    merged: MergedRequest
    source: PackageSource
    machine: Machine
    request: Request  # as it is to be remembered
    plan: Plan
    wanted_python: str | None  # a version or path, where the venv is new or gets another Python
    missing_python: MissingPython | None = None
    lock: Lock | None = None  # where the search has resolved the plan already

    @property
    def has_new_python(self) -> bool:
        """Another minor release, for which every package has to be installed again."""
        return self.plan.python != self.state.python


def decide(job: InstallOptions, missing_python: MissingPython | None = None) -> Choice:
    """For an install on this machine."""
    state = read_state(job.venv)
    merged = _merge(job, state)
    here = detect_machine()
    machines = [_as_this_machine(each, here) for each in merged.machines] or [here]
    return _plan(job, state, merged, here, machines, missing_python)


def decide_for_any_machine(
    job: InstallOptions, state: VenvState, missing_python: MissingPython | None = None
) -> Choice:
    """For a plan that is not carried out here, so a described machine may be of any platform."""
    merged = _merge(job, state)
    machines = list(merged.machines) or [detect_machine()]
    return _plan(job, state, merged, machines[0], machines, missing_python)


def plan_without_network(decision: Choice) -> Plan:
    """Its plan, with a note where resolving the user's requirements may lead to another."""
    plan, job, state = decision.plan, decision.job, decision.state
    if (job.upgrade or job.request.tensorflow == "") and decision.source.chooses_packages:
        plan = replace(plan, reasons=(*plan.reasons, "`install` asks the index for a newer patch, and takes that."))
    is_open = job.upgrade or state.python is None or state.installed_release is None
    if not (plan.requirements and is_open and decision.source.chooses_packages):
        return plan
    note = "Your requirements may need an older release or another Python. `install --dry-run` asks the index."
    return replace(plan, reasons=(*plan.reasons, note))


def _merge(job: InstallOptions, state: VenvState) -> MergedRequest:
    """--without takes a package's name, also where its requirement is a folder or a URL."""
    without = tuple(line_installed_as(name, state.manifest, state.packages) for name in job.without)
    return merge_request(dataclasses.replace(job, without=without), state.manifest)


def _plan(
    job: InstallOptions,
    state: VenvState,
    merged: MergedRequest,
    machine: Machine,
    machines: list[Machine],
    missing_python: MissingPython | None,
) -> Choice:
    source = _source_for(job, merged, state)
    recipes = load_recipes(merged.recipe_folders)
    can_download = interpreter.downloads_allowed() and not job.wheel_folder

    def plan_for(request: Request) -> Plan:
        if unpromising := to_avoid(recipes, failures_on(machine, state.manifest), job.given_up):
            with contextlib.suppress(NothingFits):
                plan = plan_without(request, unpromising + job.given_up)
                if accelerator_of(plan).is_gpu:
                    return plan
        return plan_without(request, job.given_up)

    def plan_without(request: Request, failed: tuple[Attempt, ...]) -> Plan:
        return make_plan(
            machines,
            replace(request, python=request.python and interpreter.version_named(request.python)),
            recipes,
            described=bool(merged.machines),
            venv=_existing_venv(job, state, source, merged.request, recipes),
            missing_python=missing_python or ("download" if can_download else "refuse"),
            failed=failed,
            unresolved=job.unresolved,
            newer_patches=job.newer_patches,
        )

    request, plan = source.plan(merged.request, machine, plan_for)
    wanted_python = _wanted_python(job, plan, merged.request.python, has_venv=state.python is not None)
    return Choice(job, state, merged, source, machine, request, plan, wanted_python, missing_python)


def _source_for(job: InstallOptions, merged: MergedRequest, state: VenvState) -> PackageSource:
    if job.is_rollback and job.lock:
        from tfsetup.install.rollback_source import FromPrevious

        return FromPrevious(job, state, job.lock, read_previous(job.venv))
    if job.project is None or job.project.lock is None or merged.hooks_only:
        return choose_source(job, merged, state)
    from tfsetup.install.project_source import FromProjectLock

    return FromProjectLock(job, state, job.project.lock)


def _existing_venv(
    job: InstallOptions, state: VenvState, source: PackageSource, request: Request, recipes: Recipes
) -> ExistingVenv:
    names = job.lock.versions if job.lock else state.packages
    # A full build may be using a system's CUDA on some other node, so only --cpu trades it for the small one.
    keeps_build = source.keeps_installed or (request.target is None and "tensorflow-cpu" not in state.packages)
    return ExistingVenv(
        python=state.python,
        python_patch=_python_patch(job, state, recipes),
        release=_release_of(state, source),
        keeps_release=not job.upgrade and job.request.tensorflow is None,
        distribution=min(recipes.distributions.intersection(names), key=len, default=None),
        keeps_full_build=keeps_build and "tensorflow" in state.packages,
        keeps_python=not job.upgrade or job.venv.has_fixed_python,
    )


def _python_patch(job: InstallOptions, state: VenvState, recipes: Recipes) -> str | None:
    """Only the interpreter knows: pyvenv.cfg stays as it was when the base Python is updated in place."""
    if state.python in {minor_of(each) for recipe in recipes.releases for each in recipe.broken_pythons}:
        with contextlib.suppress(BadInput):
            return interpreter.version_at(str(job.venv.python))
    return None


def _release_of(state: VenvState, source: PackageSource) -> str | None:
    """The manifest's, so that an install undoes what pip did meanwhile. But a later patch is no drift to undo."""
    installed = state.installed_release
    if state.manifest is None:
        return installed
    recorded = state.manifest.plan.tensorflow
    if installed is None:
        return recorded
    is_later_patch = minor_of(installed) == minor_of(recorded) and Version(installed) > Version(recorded)
    return installed if source.keeps_installed or is_later_patch else recorded


def _as_this_machine(described: Machine, here: Machine) -> Machine:
    if described.platform != here.platform:
        raise BadInput(
            "other-platform",
            f"the described machine is {described.platform}, and this one is {here.platform}",
            "Install on that machine, or prepare for it with: tfsetup bundle DIR --machine FILE",
        )
    return replace(described, pythons=here.pythons)


def _wanted_python(job: InstallOptions, plan: Plan, asked: str | None, *, has_venv: bool) -> str | None:
    venv = job.venv
    if not has_venv or lost_python(venv) or plan.python != venv.python_version:
        return asked or plan.python
    if asked is None:
        return None
    if os.path.isabs(asked):
        is_same = os.path.realpath(asked) == os.path.realpath(venv.python) or _starts(asked, venv.config.get("home"))
    else:
        is_same = asked == plan.python or interpreter.version_at(str(venv.python)) == asked
    return None if is_same else asked


def _starts(python: str, home: str | None) -> bool:
    """Whether a shim or a copy stands for the interpreter in `home`."""
    return home is not None and os.path.realpath(interpreter.home_of(python)) == os.path.realpath(home)
