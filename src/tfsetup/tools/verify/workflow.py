"""Verifies an environment, whether or not tfsetup made it."""

import contextlib
from pathlib import Path

from tfsetup.accelerators.base import Accelerator
from tfsetup.accelerators.known import CPU
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.backend import usable_accelerator
from tfsetup.environment.base import Environment
from tfsetup.environment.payloads import unactivated_environment
from tfsetup.environment.venv import Venv, choose_venv, require_venv
from tfsetup.install.verification import verify_existing
from tfsetup.model.progress import Progress
from tfsetup.model.report import Report
from tfsetup.packages.installed import Package
from tfsetup.request.values import refuse_together
from tfsetup.tools.doctor.environments import choose_target
from tfsetup.tools.doctor.inventory import PythonDoesNotStart, take_inventory
from tfsetup.verify.runner import verify_venv


def choose_environment(folder: Path | None, python: str | None) -> Environment:
    refuse_together({"--venv": folder is not None, "--python": python is not None})
    if python is not None:
        return choose_target(None, python)
    venv = choose_venv(folder)
    require_venv(venv)
    return venv


def verify_environment(
    target: Environment, progress: Progress, *, cpu_only: bool, seconds: float | None
) -> tuple[Accelerator, Report]:
    """`seconds` is for each check, and None leaves the default."""
    if isinstance(target, Venv) and (manifest := target.read_manifest()):
        return verify_existing(target, manifest, progress, cpu_only=cpu_only, seconds=seconds)
    machine = detect_machine()
    accelerator = CPU if cpu_only else usable_accelerator(None, packages_in_use(target).values(), machine)
    return accelerator, verify_venv(
        target,
        accelerator,
        progress,
        mig=any(gpu.mig for gpu in machine.nvidia_gpus),
        seconds_per_check=seconds,
        isolated=isinstance(target, Venv),  # a system's TensorFlow is often from `pip install --user`
    )


def packages_in_use(target: Environment) -> dict[str, Package]:
    """Also those outside it: a vendor's TensorFlow often reaches a venv through --system-site-packages."""
    with contextlib.suppress(PythonDoesNotStart):  # the checks will say so
        inventory = take_inventory(target, unactivated_environment())
        return {package.name: package for package in reversed((*inventory.stack, *inventory.packages))}
    return {}
