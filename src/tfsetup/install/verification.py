"""What to verify in a venv, and how the result is recorded."""

import contextlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from tfsetup.accelerators.base import Accelerator
from tfsetup.accelerators.known import CPU, accelerator_of
from tfsetup.choose.choice import Choice
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.environment.transaction import update_manifest
from tfsetup.environment.venv import Venv
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Rejection, failed_verification
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest, State
from tfsetup.model.report import Finding, Report

# Finds the causes of a failure, while the venv that failed is still there.
Explain = Callable[[Venv, Machine, Report], tuple[Finding, ...]]


@dataclass(frozen=True)
class Verdict:
    state: State = "unverified"
    report: Report | None = None
    findings: tuple[Finding, ...] = ()


def verify_install(venv: Venv, manifest: Manifest, progress: Progress, explain: Explain) -> Verdict:
    """If the GPU is only assumed, the checks run on the CPU."""
    plan = manifest.plan
    accelerator = accelerator_of(plan) if plan.gpus_present else CPU
    expected_gpus = chosen_gpu_count(manifest) or len(plan.gpus) or None
    report = _verify_plan(venv, manifest, accelerator, progress, expected_gpus, None)
    for check in report.warnings:
        progress.warn(f"the check `{check.name}` failed on {check.device}: {check.detail}\n{check.fix}".strip())
    if report.ok:
        return Verdict("verified" if plan.gpus_present else "gpu-unverified", report)
    return Verdict("failed", report, explain(venv, manifest.machine, report))


def verify_existing(
    venv: Venv, manifest: Manifest, progress: Progress, *, cpu_only: bool, seconds: float | None
) -> tuple[Accelerator, Report]:
    """`seconds` is for each check, and None leaves the default."""
    accelerator = CPU if cpu_only else accelerator_of(manifest.plan)
    report = _verify_plan(venv, manifest, accelerator, progress, chosen_gpu_count(manifest), seconds)
    _record(venv, manifest, accelerator, report, progress)
    return accelerator, report


def _verify_plan(
    venv: Venv,
    manifest: Manifest,
    accelerator: Accelerator,
    progress: Progress,
    expected_gpus: int | None,
    seconds: float | None,
) -> Report:
    # Imported here, since an install that changes nothing verifies nothing.
    from tfsetup.verify.imports import named_packages
    from tfsetup.verify.runner import SECONDS_WHILE_COMPILING, verify_venv

    # Of a folder's packages, only those that its code imports matter, and the proof tries them.
    found = manifest.request.folder.lines if manifest.request.folder else ()
    plan = replace(manifest.plan, requirements=tuple(line for line in manifest.plan.requirements if line not in found))
    # A plan enlarges the driver's cache where the driver has to compile TensorFlow's kernels.
    driver_compiles = accelerator.is_gpu and "CUDA_CACHE_MAXSIZE" in plan.env
    return verify_venv(
        venv,
        accelerator,
        progress,
        expected_gpus=expected_gpus,
        mig=any(gpu.mig for gpu in plan.gpus),
        packages=named_packages(plan, venv.packages()),
        seconds_per_check=seconds or (SECONDS_WHILE_COMPILING if driver_compiles else None),
    )


def chosen_gpu_count(manifest: Manifest) -> int | None:
    """None where every GPU is wanted: a resized VM may have fewer than at the install."""
    chosen = manifest.plan.env.get("CUDA_VISIBLE_DEVICES")
    return len(chosen.split(",")) if chosen and accelerator_of(manifest.plan).has_device_list else None


def _record(venv: Venv, verified: Manifest, accelerator: Accelerator, report: Report, progress: Progress) -> None:
    """Store the result, unless the venv is read-only or an install has changed it meanwhile."""

    def with_result(manifest: Manifest) -> Manifest:
        if manifest.plan != verified.plan:
            return manifest
        state: State = "verified" if report.ok else "failed"
        if report.ok and accelerator is not accelerator_of(manifest.plan):
            if manifest.state != "unverified":
                return manifest  # the CPU says nothing new about the GPU
            state = "gpu-unverified"
        return replace(manifest, state=state, verification=report)

    with contextlib.suppress(OSError):
        # root could write anyway, but a read-only venv is left alone.
        if os.stat(venv.records).st_mode & stat.S_IWUSR:
            update_manifest(venv, with_result, progress)


def rejection_for(choice: Choice, verdict: Verdict) -> Rejection | None:
    """None unless the verification failed in a way that another candidate may cure."""
    plan, report = choice.plan, verdict.report
    if report is None or report.ok:
        return None
    from tfsetup.verify.runner import another_stack_may_help, crashed_on_the_cpu

    checks = tuple(dict.fromkeys(check.name for check in report.checks if check.failed))
    if isinstance(choice.source, Resolve) and crashed_on_the_cpu(report, verdict.findings):
        return failed_verification(plan.tensorflow, None, checks)
    if plan.stack and plan.gpus_present and another_stack_may_help(report, verdict.findings):
        blames_release = any(found.code == "wsl-allocation-fails" for found in verdict.findings)
        return replace(failed_verification(plan.tensorflow, plan.stack.name, checks), blames_release=blames_release)
    return None
