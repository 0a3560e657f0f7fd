"""Adds to a plan's record what the install made of the plan."""

from msgspec.structs import replace

from tfsetup.model.base import map_strings
from tfsetup.model.plan_record import PlanRecord
from tfsetup.model.redact import without_credentials
from tfsetup.model.requirement import name_of


def pins_as_installed(pins: dict[str, str], versions: dict[str, str]) -> dict[str, str]:
    """The user's requirements may have moved some, or have brought the full build in place of the small one."""
    swapped = {"tensorflow-cpu": "tensorflow"} if "tensorflow" in versions else {}
    pins = {swapped.get(name, name): version for name, version in pins.items()}
    return {name: versions.get(name, version) for name, version in pins.items()}


def as_installed(record: PlanRecord, versions: dict[str, str]) -> PlanRecord:
    packages, reasons = pins_as_installed(record.packages, versions), list(record.reasons)
    pins = {"tensorflow": record.packages.get("tensorflow-cpu")} | record.packages
    if moved := [f"{name} {version}" for name, version in packages.items() if version != pins[name] and name != "pip"]:
        reasons.append(f"These differ from the recipe, to suit your packages: {', '.join(moved)}.")
    # Shown, since the resolver may have gone back to an old version, or to a build for the CPU.
    if yours := [f"{name} {versions[name]}" for name in map(name_of, record.requirements) if name in versions]:
        reasons.append(f"Your requirements got: {', '.join(yours)}.")
    if packages.keys() != record.packages.keys():
        reasons.append("The full tensorflow build is used, because another package depends on it by name.")
    return map_strings(replace(record, packages=packages, reasons=tuple(reasons)), without_credentials)
