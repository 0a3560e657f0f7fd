"""Plans a driver for a machine, and installs it once the user has agreed."""

from tfsetup.model.machine import Machine
from tfsetup.recipes.load import driver_table
from tfsetup.tools.driver.apply import System
from tfsetup.tools.driver.choose import DriverPlan, plan_driver
from tfsetup.tools.driver.table import load_routes


def plan_for_machine(machine: Machine, *, upgrade: bool = False, own_key: bool = False) -> DriverPlan:
    return plan_driver(machine, load_routes(), driver_table(), upgrade=upgrade, own_key=own_key)


def prepare(plan: DriverPlan, machine: Machine) -> System | None:
    """The system to apply `plan` to. None if there is nothing to do."""
    if plan.action == "none":
        if machine.os == "linux":
            System().remove_note()
        return None
    system = System()
    system.require_root()
    return system
