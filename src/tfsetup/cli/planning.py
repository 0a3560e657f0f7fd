"""What `plan` and `install` share: reading their options into a Job, and showing a plan."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from tfsetup.accelerators.known import accelerator_of
from tfsetup.cli.options import MachineFiles, RequestOptions, SettingsOptions, VenvFolder
from tfsetup.cli.output import say, say_prose
from tfsetup.cli.request import parse_request
from tfsetup.environment.venv import Venv, choose_venv
from tfsetup.model.base import minor_of, span
from tfsetup.model.plan import Plan, Rejected
from tfsetup.model.variables import DEVICE_VARIABLES
from tfsetup.payload.startup import ROOT_PLACEHOLDER
from tfsetup.request.machines import read_machine
from tfsetup.request.options import InstallOptions
from tfsetup.request.project import with_project

NoProject = Annotated[bool, Option("--no-project", help="Ignore [tool.tfsetup] and tfsetup.lock.")]


@dataclass(frozen=True)
class VenvOptions:
    venv: VenvFolder = None
    machine: MachineFiles = None
    upgrade: Annotated[bool, Option("--upgrade", "-U", help="Move an existing venv to the newest release.")] = False
    without: Annotated[
        list[str] | None, Option("--without", metavar="NAME", help="Drop a requirement given earlier. Repeatable.")
    ] = None
    reset_options: Annotated[
        bool, Option("--reset-options", help="Take no omitted option from the venv's manifest.")
    ] = False
    no_project: NoProject = False


def make_job(wanted: RequestOptions, settings: SettingsOptions, where: VenvOptions) -> InstallOptions:
    return InstallOptions(
        venv=choose_venv(where.venv, may_be_new=True),
        request=parse_request(wanted, settings),
        machines=tuple(read_machine(path) for path in where.machine or ()),
        recipe_folders=tuple(Path(os.path.abspath(folder)) for folder in wanted.recipes or ()),
        upgrade=where.upgrade,
        without=tuple(where.without or ()),
        reset_options=where.reset_options,
    )


def in_project(job: InstallOptions, where: VenvOptions) -> InstallOptions:
    """`job` with the project that the working folder is in. A lock or a bundle that was named stands in its place."""
    if where.no_project or job.lock or job.project:
        return job
    return with_project(job, is_named=where.venv is not None)


def placed_in(plan: Plan, venv: Venv) -> Plan:
    return replace(
        plan, env={name: value.replace(ROOT_PLACEHOLDER, str(venv.root), 1) for name, value in plan.env.items()}
    )


def headline(plan: Plan) -> str:
    return f"TensorFlow {plan.tensorflow} for {accelerator_of(plan).label}, on Python {plan.python}"


def show_reasons(plan: Plan, *remarks: str) -> None:
    for reason in plan.reasons:
        say_prose(reason, "  - ")
    show_rejected(plan.rejected)
    for remark in remarks:
        say_prose(remark, "  - ")
    for warning in plan.warnings:
        say_prose(warning, "warning: ", "yellow", stderr=True)


def show_rejected(candidates: tuple[Rejected, ...]) -> None:
    releases_by_reason: dict[str, list[str]] = {}
    for rejected in candidates:
        releases_by_reason.setdefault(rejected.reason, []).insert(0, minor_of(rejected.tensorflow))
    for reason, releases in releases_by_reason.items():
        say_prose(f"Not {span(releases)}: {'each' if len(releases) > 1 else 'it'} {reason}.", "  - ")


def show_environment(heading: str, plan: Plan) -> None:
    """Without CUDA, it is no news that CUDA's variables are unset."""
    if plan.env:
        say(f"\n{heading}:")
    for name, value in plan.env.items():
        say(f"  {name}={value}")
    if plan.cuda and DEVICE_VARIABLES[0] not in plan.env:
        say(f"  {DEVICE_VARIABLES[0]} is not set, so every GPU is visible")
