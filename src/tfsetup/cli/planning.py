"""What the commands that plan an install share: reading their options, and showing a plan."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from tfsetup.accelerators.known import accelerator_of
from tfsetup.cli.options import MachineFiles, RequestOptions, SettingsOptions, VenvFolder
from tfsetup.cli.output import say, say_prose
from tfsetup.environment.venv import Venv
from tfsetup.model.base import minor_of, span
from tfsetup.model.records import PlanRecord, RejectedRecord
from tfsetup.model.request import DEVICE_VARIABLES, Request
from tfsetup.payload.startup import ROOT_PLACEHOLDER
from tfsetup.recipes.gpus import parse_gpu
from tfsetup.request.machines import read_machine
from tfsetup.request.options import InstallOptions
from tfsetup.request.project import venv_of, with_project
from tfsetup.request.requirements import RequirementList
from tfsetup.request.values import parse_driver, parse_python, parse_release, refuse_together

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


def parse_request(options: RequestOptions, settings: SettingsOptions) -> Request:
    for_a_gpu = {
        "--gpu": options.gpu,
        "--devices": settings.devices,
        "--assume-gpu": options.assume_gpu,
        "--assume-driver": options.assume_driver,
    }
    refuse_together({"--cpu": options.cpu}, for_a_gpu)
    refuse_together({"--keras 3": options.keras == "3", "--legacy-keras": options.legacy_keras})
    refuse_together({"--keras 2": options.keras == "2", "--no-legacy-keras": options.legacy_keras is False})
    wanted = RequirementList(options.extras or ())
    for path in options.requirement_files or ():
        wanted.add_file(path)
    for text in options.with_ or ():
        wanted.add_argument(text)
    for location in options.editables or ():
        wanted.add_argument(f"-e {location}")
    return replace(
        wanted.as_request(),
        target=options.target,
        tensorflow=None if options.tf is None else parse_release(options.tf),
        python=None if options.python is None else parse_python(options.python),
        only_wheels=options.only_wheels,
        assume_gpus=tuple(parse_gpu(text) for text in options.assume_gpu or ()),
        assume_driver=None if options.assume_driver is None else parse_driver(options.assume_driver),
        allow_unsupported=options.allow_unsupported or None,
        tensorboard=options.tensorboard,
        legacy_keras=options.legacy_keras,
        keras=None if options.keras is None else 2 if options.keras == "2" else 3,
        settings=settings.parsed(),
    )


def in_project(venv: Venv, options: InstallOptions, where: VenvOptions) -> tuple[Venv, InstallOptions]:
    """Adds the project of the working folder to `options`. If no venv was named, the project's venv is used."""
    if where.no_project:
        return venv, options
    options = with_project(options)
    return (venv_of(options.project, None) if options.project and where.venv is None else venv), options


def placed_in(plan: PlanRecord, venv: Venv) -> PlanRecord:
    """The plan with the venv's real path in its variables."""
    env = {name: value.replace(ROOT_PLACEHOLDER, str(venv.root), 1) for name, value in plan.env.items()}
    return replace(plan, env=env)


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
    """An unset CUDA_VISIBLE_DEVICES is mentioned only for a plan that uses CUDA."""
    if plan.env:
        say(f"\n{heading}:")
    for name, value in plan.env.items():
        say(f"  {name}={value}")
    if plan.cuda and DEVICE_VARIABLES[0] not in plan.env:
        say(f"  {DEVICE_VARIABLES[0]} is not set, so every GPU is visible")
