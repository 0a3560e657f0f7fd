from enum import Enum
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from tfsetup.accelerators.cuda.wheels import cuda_family
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.inputs import inputs_for_any_machine
from tfsetup.cli.options import Json, Packages, RequestOptions, SettingsOptions
from tfsetup.cli.output import finish, say, say_prose
from tfsetup.cli.planning import (
    VenvOptions,
    headline,
    in_project,
    placed_in,
    read_options,
    show_environment,
    show_reasons,
)
from tfsetup.environment.state import VenvState, read_state
from tfsetup.environment.venv import choose_venv
from tfsetup.install.space import format_size
from tfsetup.model.plan_record import PlanRecord
from tfsetup.plan.export import as_requirement_lines


class Format(str, Enum):
    TEXT = "text"
    REQUIREMENTS = "requirements"


Result = PlanRecord


def command(
    wanted: RequestOptions,
    settings: SettingsOptions,
    where: VenvOptions,
    packages: Packages = None,
    format_: Annotated[
        Format, Option("--format", help="`requirements` prints the pins, for a project's own dependencies.")
    ] = Format.TEXT,
    as_json: Json = False,
) -> None:
    """Say what `install` would do and why. Needs no network and changes nothing."""
    venv = choose_venv(where.venv, may_be_new=True)
    venv, options = in_project(venv, read_options(wanted.with_packages(packages), settings, where), where)
    # For a machine from a file, ignore the venv in this folder unless the user named it.
    state = VenvState(venv) if options.machines and where.venv is None else read_state(venv)
    plan = placed_in(_with_caveats(plan_choice(inputs_for_any_machine(options, state))), venv)
    show = _show_requirements if format_ is Format.REQUIREMENTS else _show
    finish(plan, lambda: show(plan), as_json=as_json)


def _with_caveats(choice: Choice) -> PlanRecord:
    """Adds that `install` asks the index, and so may choose differently."""
    record, options, state = choice.record(), choice.inputs.options, choice.state
    reasons = list(record.reasons)
    if choice.is_open and (options.upgrade or options.request.tensorflow == ""):
        reasons.append("`install` asks the index for a newer patch, and takes that.")
    if choice.is_open and record.requirements and (options.upgrade or state.installed_release is None):
        reasons.append(
            "Your requirements may need an older release or another Python. `install --dry-run` asks the index."
        )
    return replace(record, reasons=tuple(reasons))


def _show(plan: PlanRecord) -> None:
    say(headline(plan), "bold")
    show_reasons(plan)
    say(f"\nPackages ({format_size(plan.download_bytes)} to download):")
    main = [name for name in plan.packages if name in plan.build_names] + [
        name for name in plan.packages if cuda_family(name) or name in ("keras", "numpy", "tensorflow-metal")
    ]
    for name in main:
        say(f"  {name} {plan.packages[name]}")
    say(f"  and {len(plan.packages) - len(main)} more, which --format requirements lists")
    if plan.requirements:
        say_prose(f"With yours: {', '.join(plan.requirements)}", "  ")
    show_environment("Environment", plan)


def _show_requirements(plan: PlanRecord) -> None:
    say("\n".join(as_requirement_lines(plan)))
