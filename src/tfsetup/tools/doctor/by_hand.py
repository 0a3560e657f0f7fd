"""The pip commands that give a GPU to a Python that tfsetup does not change, such as Colab's or an image's."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tfsetup.model.findings import catalogue, is_repairable
from tfsetup.model.fixes import PIP, Command
from tfsetup.model.plan import Plan
from tfsetup.model.report import Finding
from tfsetup.model.request import Request
from tfsetup.tools.doctor.context import Context, nearest_plan

_CURED_BY_THE_STACK = ("cpu-only-build", "torch-replaces-nvidia-wheels", "nvidia-wheels-mixed-cuda-majors")


def with_pip_steps(context: Context, findings: Sequence[Finding]) -> Sequence[Finding]:
    """Each fault that the right release and CUDA stack would cure gets the commands that install those."""
    curable = [found for found in findings if _is_cured_by_the_stack(found)]
    is_official = context.tensorflow is None or context.has_official_build
    if context.target.is_changeable or not curable or not is_official or context.machine.os != "linux":
        return findings
    plan = nearest_plan(context, Request(target="gpu"))
    if plan is None or plan.stack is None:
        return findings
    commands, advice = _commands(context, plan, findings), _variables(context)

    def with_steps(found: Finding) -> Finding:
        others = (command for command in found.commands if command.program != PIP)
        return replace(found, commands=(*commands, *others), fix=f"{advice}\n{found.fix}".strip())

    return [with_steps(found) if found in curable else found for found in findings]


def _is_cured_by_the_stack(found: Finding) -> bool:
    return found.code in _CURED_BY_THE_STACK or (catalogue()[found.code].gpu and is_repairable(found))


def _commands(context: Context, plan: Plan, findings: Sequence[Finding]) -> list[Command]:
    pins, unwanted = dict(plan.stack_packages), []
    build = context.tensorflow
    if build is None or (build.name, build.version) != ("tensorflow", plan.tensorflow):
        pins = {"tensorflow": plan.tensorflow} | pins
    if build and build.name != "tensorflow":
        unwanted.append(build.name)
    if any(found.code == "nvidia-wheels-mixed-cuda-majors" for found in findings):
        unwanted += (wheel.name for wheel in context.inventory.nvidia_wheels)
    install = Command("Then" if unwanted else "", ("install", *(f"{name}=={pin}" for name, pin in pins.items())), PIP)
    return [Command("", ("uninstall", "-y", *unwanted), PIP), install] if unwanted else [install]


def _variables(context: Context) -> str:
    """What tfsetup's hook does in a venv."""
    site = context.tensorflow.folder if context.tensorflow else Path(context.inventory.search_path[-1])
    folders = f'{shlex.quote(str(site / "nvidia"))}/*/lib ${{LD_LIBRARY_PATH:+"$LD_LIBRARY_PATH"}}'
    flag = f'--xla_gpu_cuda_data_dir="{site / "nvidia" / "cuda_nvcc"}"'
    return (
        "After pip, set these before Python starts:\n"
        f"  export LD_LIBRARY_PATH=\"$(printf '%s\\n' {folders} | paste -sd: -)\"\n"
        f"  export XLA_FLAGS={shlex.quote(flag)}"
    )
