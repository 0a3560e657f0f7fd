"""Decides which driver a machine gets, and by which steps. It runs nothing, and reads only tfsetup's own tables."""

from collections.abc import Sequence
from typing import Literal

from tfsetup.model.base import Value, numbers
from tfsetup.model.codes import stored_code
from tfsetup.model.errors import Command, NothingFits
from tfsetup.model.machine import Machine
from tfsetup.tools.driver.needs import (
    Need,
    matches,
    needs_of,
    refuse_platform,
    refuse_virtual_gpus,
    refuse_without_gpu,
    supported_distro,
)
from tfsetup.tools.driver.table import (
    FABRIC_LEVELS,
    Evidence,
    Fabric,
    Module,
    Preference,
    Route,
    Step,
    Table,
    fill_steps,
    load_routes,
    machine_words,
)

_CURED_BY_REBOOT = "driver-library-mismatch"
_CURED_BY_PACKAGES = (
    *("driver-too-old", "driver-not-loaded", "libcuda-missing", "nvml-missing"),
    *("secure-boot-rejects-module", "nouveau-holds-gpu", "fabric-manager-not-running"),
)


class DriverPlan(Value, frozen=True):
    action: Literal["none", "reboot", "install"]
    reasons: tuple[str, ...]
    source: str | None = None
    branch: int | None = None
    module: Module | None = None
    signed: bool | None = None
    evidence: Evidence | None = None
    steps: tuple[Step, ...] = ()
    start: tuple[Step, ...] = ()  # these follow the steps, where no reboot is needed
    reboot: str | None = None  # why one is certain to be needed
    enrol_key: bool = False
    warnings: tuple[str, ...] = ()


def has_working_driver(machine: Machine) -> bool:
    """Whether CUDA starts, with a driver that suits the most capable GPU."""
    if machine.driver is None or machine.driver_fault or not machine.nvidia_gpus:
        return False
    try:
        return needs_of(machine)[0].is_met_by(machine.driver.version)
    except NothingFits:
        return True  # The driver knows a GPU that the table does not.


def plan_driver(machine: Machine, *, upgrade: bool = False, own_key: bool = False) -> DriverPlan:
    working = machine.driver if has_working_driver(machine) else None
    if working and not upgrade:
        return _leave_alone(working.version, _newer_branch(machine, working.version))
    refuse_platform(machine)
    if machine.driver_fault and machine.driver_fault.code == _CURED_BY_REBOOT:
        reason = "the loaded module and the driver's libraries have different versions"
        return DriverPlan("reboot", ("A driver is installed already.",), reboot=reason)
    refuse_without_gpu(machine)
    _refuse_other_faults(machine)
    plan = _plan_install(machine, own_key)
    if working and plan.branch and numbers(working.version)[0] >= plan.branch:
        return _leave_alone(working.version, None)
    return plan


def _leave_alone(version: str, newer_branch: int | None) -> DriverPlan:
    reasons = [f"Driver {version} works and is sufficient, so it is left alone."]
    if newer_branch:
        reasons.append(f"If a TensorFlow release needs a newer one, --upgrade replaces it with branch {newer_branch}.")
    return DriverPlan("none", tuple(reasons))


def _newer_branch(machine: Machine, version: str) -> int | None:
    try:
        refuse_platform(machine)
        branch = _plan_install(machine, own_key=False).branch
    except NothingFits:
        return None
    return branch if branch and branch > numbers(version)[0] else None


def _refuse_other_faults(machine: Machine) -> None:
    """Refuses to replace a suitable driver when the fault has another cause."""
    fault, driver = machine.driver_fault, machine.driver
    if not fault or not driver or fault.code in _CURED_BY_PACKAGES:
        return
    need = needs_of(machine)[0]
    may_be_wrong_module = fault.code == "gpu-not-visible" and len(need.generation.modules) == 1
    if need.is_met_by(driver.version) and not may_be_wrong_module:
        message = f"{fault.message}\nDriver {driver.version} suits the GPU, and stays."
        raise NothingFits(stored_code(fault.code), message, fault.fix)


def _fabric(machine: Machine, needs: Sequence[Need], table: Table) -> Fabric:
    if not machine.nvswitch:
        return "none"
    return "nvlsm" if matches(table.nvlsm_capabilities, needs[0].capability) else "nvswitch"


def _modules(route: Route, needs: Sequence[Need]) -> list[Module]:
    """The route's modules that serve all of `needs`, the preferred one first."""
    if not all(need.is_known_to(route.branch) and matches(route.capabilities, need.capability) for need in needs):
        return []
    return [
        module
        for module in needs[0].generation.modules
        if module in route.modules and all(module in need.generation.modules for need in needs)
    ]


def _choose_route(
    machine: Machine, distro: str, needs: Sequence[Need], table: Table, own_key: bool
) -> tuple[Route, Sequence[Need]]:
    """The route, and the GPUs that it serves. If no route serves them all, the least capable are left out."""
    level = FABRIC_LEVELS.index(_fabric(machine, needs, table))
    routes = [
        route
        for route in table.routes
        if distro in route.distros
        and machine.arch in route.architectures
        and FABRIC_LEVELS.index(route.fabric) >= level
    ]
    for count in range(len(needs), 0, -1):
        served = needs[:count]
        suitable = [route for route in routes if _modules(route, served)]
        if not suitable:
            continue
        if not machine.secure_boot:
            return suitable[0], served
        if signed := [route for route in suitable if route.signed]:
            return signed[0], served
        if own_key:
            return suitable[0], served
        raise NothingFits(
            "secure-boot-rejects-module",
            f"Secure Boot is on, and {distro} has no signed module for the {needs[0].name}\n"
            "A module that is built here loads only after its key is enrolled, by hand, at the boot console.",
            "Turn Secure Boot off in the VM's or the firmware's settings, or use an Ubuntu image.\n"
            "Or, if you can reach the console:  sudo tfsetup driver --install --own-key",
        )
    raise _no_route(machine, distro, needs[0], table)


def _no_route(machine: Machine, distro: str, need: Need, table: Table) -> NothingFits:
    last = need.generation.last_branch
    why = f"\nIts last driver branch is {last}; later ones install cleanly and then find no GPU." if last else ""
    others = {
        name: None
        for route in table.routes
        for name in route.distros
        if name != distro and machine.arch in route.architectures and _modules(route, [need])
    }
    return NothingFits(
        "no-driver-package",
        f"tfsetup knows no driver package for the {need.name}{' with NVSwitch' if machine.nvswitch else ''} "
        f"on {distro} ({machine.arch}){why}",
        [f"Use an image of {', '.join(others)}." if others else "", Command("For the CPU", ("install", "--cpu"))],
    )


def _preference(machine: Machine, modules: Sequence[Module], table: Table) -> Preference | None:
    pci_ids = {(gpu.pci_id or "").lower() for gpu in machine.nvidia_gpus}
    for preference in table.preferences:
        applies = preference.cloud in (None, machine.cloud) and pci_ids.intersection(preference.pci_ids)
        if applies and preference.module in modules:
            return preference
    return None


def _plan_install(machine: Machine, own_key: bool) -> DriverPlan:
    table = load_routes()
    refuse_virtual_gpus(machine, table)
    distro = supported_distro(machine, table)
    needs = needs_of(machine)
    route, served = _choose_route(machine, distro, needs, table, own_key)
    modules = _modules(route, served)
    preference = _preference(machine, modules, table)
    module = preference.module if preference else modules[0]
    has_nouveau = any(gpu.is_held_by_nouveau for gpu in machine.nvidia_gpus)
    enrol_key = bool(machine.secure_boot) and not route.signed

    words = table.words | route.words | machine_words(machine, distro, table)
    words |= {"module": route.modules[module], "branch": str(route.branch)}
    words |= {"options": preference.options if preference else ""}
    conditions = {
        "options": words["options"],
        "dkms": not route.signed,
        "nouveau": has_nouveau,
        "nvswitch": machine.nvswitch,
        "nvlsm": _fabric(machine, needs, table) == "nvlsm",
    }
    facts = {module, words["distro"], *(name for name, holds in conditions.items() if holds)}
    reboot = "nouveau holds the GPU" if has_nouveau else "the module's key must be enrolled" if enrol_key else None
    return DriverPlan(
        "install",
        _reasons(machine, served, module, preference),
        source=route.name,
        branch=route.branch,
        module=module,
        signed=route.signed,
        evidence=route.evidence,
        steps=fill_steps((*table.first_steps, *route.steps, *table.last_steps), table, words, facts),
        start=() if reboot else fill_steps(table.start_steps, table, words, facts),
        reboot=reboot,
        enrol_key=enrol_key,
        warnings=_warnings(machine, needs[len(served) :], has_nouveau),
    )


def _reasons(
    machine: Machine, served: Sequence[Need], module: Module, preference: Preference | None
) -> tuple[str, ...]:
    reasons = []
    if machine.driver_fault:
        reasons.append(machine.driver_fault.message)
    for need in served:
        last, modules = need.generation.last_branch, need.generation.modules
        reasons.append(
            f"The {need.name} (compute capability {need.capability}) needs driver {need.oldest_driver} or later"
            + (f", up to branch {last}" if last else "")
            + (f", with the {modules[0]} module." if len(modules) == 1 else ".")
        )
    if preference:
        reasons.append(f"The {module} module is the one advised for this GPU{' here' if preference.cloud else ''}.")
    if machine.nvswitch:
        reasons.append("CUDA cannot start on an NVSwitch machine without Fabric Manager.")
    return tuple(dict.fromkeys(reasons))


def _warnings(machine: Machine, unserved: Sequence[Need], has_nouveau: bool) -> tuple[str, ...]:
    warnings = [f"No one driver serves all of the GPUs. The {need.name} will not work." for need in unserved]
    if machine.driver:
        warnings.append(f"Driver {machine.driver.version} will be replaced.")
    if machine.driver or has_nouveau:
        warnings.append("These packages are for computing only. A desktop on this GPU needs the full driver.")
    return tuple(dict.fromkeys(warnings))
