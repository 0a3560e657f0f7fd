"""`tfsetup driver`."""

from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from typer import Option

from tfsetup.cli.driver_steps import install_driver, show_driver_plan
from tfsetup.cli.options import Json, Yes
from tfsetup.cli.output import finish, say
from tfsetup.detect.machine import detect_machine
from tfsetup.model.errors import RebootNeeded
from tfsetup.request.machines import read_machine
from tfsetup.request.values import refuse_together
from tfsetup.tools.driver.choose import DriverPlan
from tfsetup.tools.driver.workflow import plan_for_machine


class Result(DriverPlan, frozen=True, kw_only=True):
    changed: bool


def command(
    machine_file: Annotated[
        Path | None, Option("--machine", metavar="FILE", help="A machine from `detect --json` in place of this one.")
    ] = None,
    install: Annotated[bool, Option("--install", help="Run the steps as root. Never reboots.")] = False,
    upgrade: Annotated[bool, Option("--upgrade", help="Replace a working driver of an older branch.")] = False,
    own_key: Annotated[
        bool, Option("--own-key", help="Under Secure Boot, build a module whose key you enrol at the console.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show the steps that install the NVIDIA driver, or run them."""
    refuse_together({"--install": install, "--machine": machine_file})
    machine = read_machine(machine_file) if machine_file else detect_machine()
    plan = plan_for_machine(machine, upgrade=upgrade, own_key=own_key)
    if plan.action == "reboot" and not install:
        raise RebootNeeded("reboot-needed", f"a reboot is needed: {plan.reboot}", "Reboot, then run this again.")
    changed = install and install_driver(plan, machine, yes=yes)

    def show() -> None:
        if changed:
            say("The driver is installed and works. Next: tfsetup install --gpu")
            return
        show_driver_plan(plan, stderr=False)
        if plan.steps:
            say("\n# To run all of this:  tfsetup driver --install")

    finish(Result(**asdict(plan), changed=changed), show, as_json=as_json)
