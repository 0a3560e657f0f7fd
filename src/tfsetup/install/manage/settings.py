"""A venv's settings: which are in effect, and changing them at once, with no reinstall."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import asdict, replace

from tfsetup.accelerators.base import ExistingVenv, PlannerInput
from tfsetup.accelerators.known import accelerator_of
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.hooks import write_hooks
from tfsetup.environment.state import read_state
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv
from tfsetup.model.base import Value
from tfsetup.model.errors import NothingFits
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest, PlanRecord
from tfsetup.model.request import DEVICE_VARIABLES, SETTING_VARIABLES, Request, Settings, settings_environment
from tfsetup.payload.startup import users_environment
from tfsetup.plan.limits import violations
from tfsetup.plan.planner import make_plan
from tfsetup.recipes.load import load_recipes
from tfsetup.request.options import overlay


class EffectiveSetting(Value, frozen=True):
    variable: str
    value: str | None  # the variable's
    source: Literal["environment", "venv", "plan", "default"]
    stored: object


def effective_settings(manifest: Manifest, environment: Mapping[str, str]) -> dict[str, EffectiveSetting]:
    """A variable that the user has set wins over the venv's."""
    users, stored = users_environment(environment), asdict(manifest.request.settings)

    def effective(setting: str, variable: str) -> EffectiveSetting:
        value = manifest.plan.env.get(variable)
        if variable in users:
            return EffectiveSetting(variable, users[variable], "environment", stored[setting])
        if stored[setting] is not None:
            return EffectiveSetting(variable, value, "venv", stored[setting])
        return EffectiveSetting(variable, value, "default" if value is None else "plan", None)

    return {setting: effective(setting, variables[0]) for setting, variables in SETTING_VARIABLES.items()}


def change_settings(venv: Venv, given: Settings, reset: Collection[str], progress: Progress) -> bool:
    """Says whether anything changed."""
    venv.require_manifest()
    with Transaction(venv).begin(progress):
        old = venv.require_manifest()
        settings = overlay(replace(old.request.settings, **dict.fromkeys(reset)), given)
        request, plan = replace(old.request, settings=settings), old.plan
        if settings.devices != old.request.settings.devices:
            plan = _with_devices(venv, old, request)
        replaced = {name for names in SETTING_VARIABLES.values() for name in names} - set(DEVICE_VARIABLES)
        env = {name: value for name, value in plan.env.items() if name not in replaced}
        new = replace(old, request=request, plan=replace(plan, env=env | settings_environment(settings)))
        if new.state == "verified" and not set(plan.gpus) <= set(old.plan.gpus):
            new = replace(new, state="gpu-unverified" if not plan.gpus_present else "unverified")
        venv.write_manifest(new)
        write_hooks(venv, new, venv.root)
    return new != old


def _with_devices(venv: Venv, manifest: Manifest, request: Request) -> PlanRecord:
    """Asks the planner whether the installed stack serves these GPUs."""
    reinstall = f"tfsetup install --gpu --devices {','.join(request.settings.devices or ['all'])}"
    if not accelerator_of(manifest.plan).is_gpu:
        raise NothingFits("cpu-venv", f"{venv.root} is a CPU venv, so it has no GPUs to choose", f"Run: {reinstall}")
    machines = manifest.described_machines
    if not machines:
        here = detect_machine()
        machines = (here if here.nvidia_gpus else manifest.machine,)  # as on a cluster's login node
    build = manifest.plan.build
    existing = ExistingVenv(
        manifest.plan.python, release=manifest.plan.tensorflow, distribution=build.distribution if build else None
    )
    recipes = load_recipes([Path(folder) for folder in manifest.recipe_folders])
    plan = make_plan(PlannerInput(machines, replace(request, target="gpu", tensorflow=None), recipes, venv=existing))
    problems = violations(plan, read_state(venv).versions)
    if plan.stack and plan.stack.ptx_patch and not manifest.plan.ptx_patch:
        problems.append("TensorFlow's library has to be corrected for them.")
    if problems:
        message = "\n".join(["the installed CUDA stack does not serve these GPUs", *problems])
        raise NothingFits("packages-do-not-fit", message, f"Run: {reinstall}")
    return replace(manifest.plan, env=plan.env, gpus=plan.gpus)
