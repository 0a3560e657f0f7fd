"""What `plan` and `install` share: reading their options, and showing a plan."""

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
from tfsetup.environment.venv import Venv
from tfsetup.model.base import minor_of, span
from tfsetup.model.plan_record import PlanRecord, RejectedRecord
from tfsetup.model.variables import DEVICE_VARIABLES
from tfsetup.payload.startup import ROOT_PLACEHOLDER
from tfsetup.request.machines import read_machine
from tfsetup.request.options import InstallOptions
from tfsetup.request.project import venv_of, with_project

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


def read_options(wanted: RequestOptions, settings: SettingsOptions, where: VenvOptions) -> InstallOptions:
    return InstallOptions(
        request=parse_request(wanted, settings),
        machines=tuple(read_machine(path) for path in where.machine or ()),
        recipe_folders=tuple(Path(os.path.abspath(folder)) for folder in wanted.recipes or ()),
        upgrade=where.upgrade,
        without=tuple(where.without or ()),
        reset_options=where.reset_options,
    )


def in_project(venv: Venv, options: InstallOptions, where: VenvOptions) -> tuple[Venv, InstallOptions]:
    """With the project that the working folder is in, and with its venv if none was named."""
    if where.no_project:
        return venv, options
    options = with_project(options)
    return (venv_of(options.project, None) if options.project and where.venv is None else venv), options


def placed_in(plan: PlanRecord, venv: Venv) -> PlanRecord:
    return replace(
        plan, env={name: value.replace(ROOT_PLACEHOLDER, str(venv.root), 1) for name, value in plan.env.items()}
    )


def headline(plan: PlanRecord) -> str:
    return f"TensorFlow {plan.tensorflow} for {accelerator_of(plan).label}, on Python {plan.python}"


def show_reasons(plan: PlanRecord, *remarks: str) -> None:
    for reason in plan.reasons:
        say_prose(reason, "  - ")
    show_rejected(plan.rejected)
    for remark in remarks:
        say_prose(remark, "  - ")
    for warning in plan.warnings:
        say_prose(warning, "warning: ", "yellow", stderr=True)


def show_rejected(candidates: tuple[RejectedRecord, ...]) -> None:
    releases_by_reason: dict[str, list[str]] = {}
    for rejected in candidates:
        releases_by_reason.setdefault(rejected.reason, []).insert(0, minor_of(rejected.tensorflow))
    for reason, releases in releases_by_reason.items():
        say_prose(f"Not {span(releases)}: {'each' if len(releases) > 1 else 'it'} {reason}.", "  - ")


def show_environment(heading: str, plan: PlanRecord) -> None:
    """Without CUDA, it is no news that CUDA's variables are unset."""
    if plan.env:
        say(f"\n{heading}:")
    for name, value in plan.env.items():
        say(f"  {name}={value}")
    if plan.cuda and DEVICE_VARIABLES[0] not in plan.env:
        say(f"  {DEVICE_VARIABLES[0]} is not set, so every GPU is visible")
