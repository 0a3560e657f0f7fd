"""Verifies any environment, and writes the file of `verify --report`. Nothing is sent anywhere."""

import contextlib
import datetime
import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from tfsetup import __version__
from tfsetup.accelerators.base import Accelerator
from tfsetup.accelerators.cuda.devices import selected_by
from tfsetup.accelerators.cuda.wheels import stack_of
from tfsetup.accelerators.known import CPU
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.backend import usable_accelerator
from tfsetup.environment.base import Environment
from tfsetup.environment.payloads import unactivated_environment
from tfsetup.environment.venv import Venv, choose_venv, require_venv
from tfsetup.install.verification import verify_existing
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Gpu, Machine
from tfsetup.model.progress import Progress
from tfsetup.model.records import PlanRecord
from tfsetup.model.report import Check, Finding, HardwareReport, Report, ReportedCheck, ReportedGpu, Result
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.packages.installed import Package
from tfsetup.request.values import refuse_together
from tfsetup.system.files import write_by_rename
from tfsetup.tools.doctor.anonymous import anonymise
from tfsetup.tools.doctor.environments import PythonDoesNotStart, choose_target, take_inventory
from tfsetup.tools.doctor.examine import explain_failure
from tfsetup.verify.imports import PREFIX
from tfsetup.verify.runner import verify_venv

DEFAULT_NAME = "tfsetup-report.json"
_MARK = b'"tfsetup":'
_OF_THE_STACK = re.compile(r"(tf-)?keras$|numpy$|tensorflow-metal$|nvidia-|rocm")
_PATH = re.compile(r"""(?<![\w.:>/])(?:[A-Za-z]:|~)?(?:[/\\][^/\\'"\n:]+)+[/\\]""")


def choose_environment(folder: Path | None, python: str | None) -> Environment:
    refuse_together({"--venv": folder is not None, "--python": python is not None})
    if python is not None:
        return choose_target(None, python)
    venv = choose_venv(folder)
    require_venv(venv)
    return venv


def verify_environment(
    target: Environment, progress: Progress, *, cpu_only: bool, seconds: float | None, report_file: Path | None = None
) -> tuple[Accelerator, Report, tuple[Finding, ...]]:
    """Runs the checks, and finds the causes of a failure. `seconds` is for each check, and None is the default."""
    machine = functools.cache(detect_machine)  # detected at most once, and only if it is needed
    if isinstance(target, Venv) and (manifest := target.read_manifest()):
        accelerator, report = verify_existing(target, manifest, progress, cpu_only=cpu_only, seconds=seconds)
    else:
        accelerator = CPU if cpu_only else usable_accelerator(None, _packages_in_use(target).values(), machine())
        mig = any(gpu.mig for gpu in machine().nvidia_gpus)
        isolated = isinstance(target, Venv)  # a system's TensorFlow is often from `pip install --user`
        report = verify_venv(target, accelerator, progress, mig=mig, seconds_per_check=seconds, isolated=isolated)
    if report_file:
        _write_hardware_report(report_file, target, machine(), accelerator, report)
    if report.ok:
        return accelerator, report, ()
    progress.step("Looking for the cause")
    findings = explain_failure(target, machine(), report)
    # "ops-failed" would only repeat the report.
    return accelerator, report, tuple(found for found in findings if found.code != "ops-failed")


def _packages_in_use(target: Environment) -> dict[str, Package]:
    """Includes packages outside the venv: a vendor's TensorFlow often reaches a venv through --system-site-packages."""
    with contextlib.suppress(PythonDoesNotStart):  # the checks will say so
        return take_inventory(target, unactivated_environment()).by_name
    return {}


def check_report_possible(path: Path) -> None:
    """Refuse now what would otherwise fail after the checks. Only an earlier report is replaced."""
    fix = "Name a new file in a folder that exists and is writable:  --report FILE"
    if not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)):
        raise BadInput("bad-report-file", f"cannot write {path}", fix)
    if os.path.lexists(path) and not _is_replaceable(path):
        raise BadInput("bad-report-file", f"{path} exists, and is not an earlier report", fix)


def _is_replaceable(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(100)
    return not start or (_MARK in start and b'"date":' in start)


def _write_hardware_report(
    path: Path, target: Environment, machine: Machine, accelerator: Accelerator, report: Report
) -> None:
    manifest = target.read_manifest()
    plan = manifest.plan if manifest else None
    versions = {name: package.version for name, package in sorted(_packages_in_use(target).items())}
    content = HardwareReport(
        format=1,
        tfsetup=__version__,
        date=datetime.date.today().isoformat(),
        ok=report.ok,
        backend=accelerator.backend,
        platform=machine.platform,
        wsl=machine.wsl,
        container=machine.container,
        gpus=tuple(
            ReportedGpu(gpu.name, gpu.compute_capability, gpu.gfx, gpu.memory_bytes, gpu.mig)
            for gpu in _checked_gpus(machine, accelerator, plan)
        ),
        driver=machine.driver.version if machine.driver else None,
        driver_cuda=machine.driver.cuda_version if machine.driver else None,
        tensorflow=report.tensorflow,
        stack=_unchanged_stack(plan, versions),
        packages={name: versions[name] for name in versions if name in TENSORFLOW_BUILDS or _OF_THE_STACK.match(name)},
        checks=tuple(_reported_checks(report, target)),
    )
    try:
        write_by_rename(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")
    except OSError as error:
        raise BadInput("bad-report-file", f"cannot write {path}: {error.strerror}", "Name another file.") from None


def _checked_gpus(machine: Machine, accelerator: Accelerator, plan: PlanRecord | None) -> tuple[Gpu, ...]:
    if not accelerator.is_gpu:
        return ()
    if not accelerator.has_device_list:
        return tuple(gpu for gpu in machine.gpus if gpu.vendor != "nvidia")
    variables = {**(plan.env if plan else {}), **unactivated_environment()}
    return selected_by(variables.get("CUDA_VISIBLE_DEVICES"), list(machine.nvidia_gpus))


def _unchanged_stack(plan: PlanRecord | None, versions: Mapping[str, str]) -> str | None:
    if plan is None or plan.cuda is None:
        return None
    return plan.cuda.name if stack_of(plan).items() <= versions.items() else None


def _reported_checks(report: Report, target: Environment) -> Iterator[ReportedCheck]:
    results: list[tuple[Check, Result]]
    results = [(check, "passed" if check.ok else "failed" if check.ran else "not run") for check in report.checks]
    results += [(check, "warning") for check in report.warnings]
    results += [(check, "not applicable") for check in report.not_applicable]
    for check, result in results:
        if not check.name.startswith(PREFIX):  # these checks would reveal the names of the user's packages
            without_paths = _PATH.sub(".../", check.detail.replace(str(target.root), "/venv"))
            yield ReportedCheck(check.name, check.device, result, anonymise(without_paths))
