"""Runs the checks, and decides whether they passed."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tfsetup.accelerators.base import Accelerator
from tfsetup.environment.base import Environment
from tfsetup.environment.payloads import unactivated_environment
from tfsetup.model.codes import FindingCode
from tfsetup.model.progress import Progress
from tfsetup.model.report import Check, Finding, Report
from tfsetup.payload.verify_probe import ALL_GPUS
from tfsetup.verify.imports import PREFIX, NamedPackage
from tfsetup.verify.log import lines_that_matter, save_log
from tfsetup.verify.probing import BUSY, Probe, Results, check_each_gpu_alone, shows_busy_gpu

SECONDS_PER_CHECK = 300  # a network disk makes the import slow
# Where the driver compiles TensorFlow's kernels from PTX, TensorFlow warns of "30 minutes or longer".
SECONDS_WHILE_COMPILING = 3600
_ALL_REDUCE_FIX = (
    "Each GPU works, but training on several at once will not. In Docker, add --shm-size=1g --ulimit memlock=-1; "
    "in Kubernetes, mount a volume in memory at /dev/shm."
)
_WITHOUT_P2P_FIX = (
    "The direct path between the GPUs is broken, as with ACS or an IOMMU. The check passes without that path, "
    "so set NCCL_P2P_DISABLE=1 before you train on several GPUs."
)
_LARGE_TENSOR_FIX = (
    "Small models work. If another program took the memory, verify again. "
    "Under WSL2, TensorFlow 2.22 has this limit and 2.21 does not."
)
# These are faults of the driver or the hardware, so no other CUDA stack would help.
_FAULTS_OF_THE_MACHINE: tuple[FindingCode, ...] = (
    *("driver-not-loaded", "driver-library-mismatch", "driver-hung", "driver-crashed", "driver-error"),
    *("cuinit-unknown-uvm", "fabric-manager-not-running", "libcuda-missing", "libcuda-stub", "nvml-missing"),
    *("gpu-lost", "gpu-access-denied", "gpu-unavailable", "gpu-unlicensed", "gpu-not-visible"),
    *("gpu-memory-already-taken", "mig-without-instances", "driver-too-old"),
)
_BROKEN = re.compile(r"(?i)ECC.UNCORRECTABLE|SYSTEM_NOT_READY|SYSTEM_DRIVER_MISMATCH")


def verify_venv(
    venv: Environment,
    accelerator: Accelerator,
    progress: Progress,
    *,
    expected_gpus: int | None = None,
    mig: bool = False,
    packages: Sequence[NamedPackage] = (),
    env: Mapping[str, str] | None = None,
    seconds_per_check: float | None = None,
    isolated: bool = True,
) -> Report:
    """Run every check on each device of `accelerator`, and then import `packages`.

    At least `expected_gpus` must be there (None: one), unless the user's CUDA_VISIBLE_DEVICES chooses fewer.
    `mig` says that a GPU is in MIG mode. CUDA then shows one instance, and no other GPU.
    Without `seconds_per_check`, a check has the default, and longer if the driver turns out to be compiling.
    `env` is added to this process's environment. Unless `isolated`, PYTHONPATH and `pip install --user` apply.
    """
    environment = unactivated_environment(env)
    users_choice = environment.get("CUDA_VISIBLE_DEVICES") if accelerator.has_device_list else None
    environment = {"NCCL_DEBUG": "WARN", **environment, **accelerator.check_variables}
    left_out = _checks_to_leave_out(accelerator, packages, mig=mig)
    seconds = seconds_per_check or SECONDS_PER_CHECK
    seconds_to_compile = seconds_per_check or SECONDS_WHILE_COMPILING
    probe = Probe(venv, accelerator.is_gpu, left_out, environment, seconds, seconds_to_compile, isolated, progress)

    progress.step(f"Verifying on the {accelerator.device_kind}")
    results = probe.run({package.check_name: package.modules for package in packages})
    warnings: list[Check] = []
    if accelerator.is_gpu and results.first("devices") is not None:
        only_warn = {"large-tensor": _LARGE_TENSOR_FIX, **accelerator.known_faults}
        warnings += _judge_gpus(probe, results, 1 if mig else expected_gpus or 1, users_choice, only_warn)
    _import_again_without_ops(probe, results, packages)
    warnings += _take_failed_imports(results, [package for package in packages if not package.is_add_on])

    ok = all(check.ok for check in results.checks.values())
    return Report(
        ok=ok,
        checks=tuple(results.checks.values()),
        tensorflow=results.first("tensorflow"),
        libraries=results.libraries(),
        log=save_log(venv, "verify", results.log),
        log_excerpt=() if ok else lines_that_matter(results.log),
        warnings=tuple(warnings),
        not_applicable=tuple(results.not_applicable.values()),
    )


def _checks_to_leave_out(accelerator: Accelerator, packages: Sequence[NamedPackage], *, mig: bool) -> dict[str, str]:
    """The name of each check that does not apply, with the reason."""
    reasons = dict.fromkeys(accelerator.unsupported_checks, f"not for {accelerator.label}")
    if mig:
        reasons["all-reduce"] = "NCCL does not work between MIG instances"
    return reasons | {package.check_name: "it has no module to import" for package in packages if not package.modules}


def _judge_gpus(
    probe: Probe, results: Results, expected: int, users_choice: str | None, only_warn: Mapping[str, str]
) -> list[Check]:
    """Checks the number of GPUs. Takes the failures that are only warnings out of `results`, and returns them."""
    count = len(results.first("devices"))
    results.checks["devices", ALL_GPUS] = judge_gpu_count(count, expected, users_choice)
    busy = check_each_gpu_alone(probe, results) if count > 1 and shows_busy_gpu(results) else []
    lesser = [step for step, check in results.checks.items() if check.failed and check.name in only_warn]
    warnings = [replace(results.checks.pop(step), fix=only_warn[step[0]]) for step in lesser]
    return busy + warnings + _take_lone_all_reduce_failure(probe, results)


def _take_lone_all_reduce_failure(probe: Probe, results: Results) -> list[Check]:
    """NCCL depends on the container and the hardware, which no install can change.

    A wrong sum stays a failure, unless it is right without the direct path between the GPUs.
    """
    step = ("all-reduce", ALL_GPUS)
    failed = [key for key, check in results.checks.items() if not check.ok and check.device.startswith("GPU")]
    if failed != [step]:
        return []
    others = {name: "" for name, _ in results.first("steps") if name != step[0]}
    again = dataclasses.replace(probe, left_out=others, env={**probe.env, "NCCL_P2P_DISABLE": "1"}).run({})
    results.log += f"--- with NCCL_P2P_DISABLE=1\n{again.log}"
    if step in again.checks and again.checks[step].ok:
        return [replace(results.checks.pop(step), fix=_WITHOUT_P2P_FIX)]
    is_wrong = any(event.get("wrong_result") == list(step) for event in (*results.events, *again.events))
    return [] if is_wrong else [replace(results.checks.pop(step), fix=_ALL_REDUCE_FIX)]


def _import_again_without_ops(probe: Probe, results: Results, packages: Sequence[NamedPackage]) -> None:
    """Some packages configure TensorFlow when they are imported, which it refuses once it has run an op."""
    failed = {step[0] for step, check in results.checks.items() if not check.ok and step not in results.hung}
    if imports := {package.check_name: package.modules for package in packages if package.check_name in failed}:
        again = probe.run(imports, run_ops=False)
        results.checks |= {step: check for step, check in again.checks.items() if check.name in imports}
        results.log += again.log


def _take_failed_imports(results: Results, packages: Sequence[NamedPackage]) -> list[Check]:
    names = {package.check_name for package in packages}
    failed = [step for step, check in results.checks.items() if check.name in names and not check.ok]
    return [results.checks.pop(step) for step in failed]


def judge_gpu_count(found: int, expected: int, users_choice: str | None) -> Check:
    seen = "no GPU" if found == 0 else "1 GPU" if found == 1 else f"{found} GPUs"
    detail = f"TensorFlow sees {seen}"
    if users_choice is not None:
        detail += f" under your CUDA_VISIBLE_DEVICES={users_choice!r}"
    elif 0 < found < expected:
        detail += f", not the {expected} that were chosen"
    if found == 0:
        detail += ", so ops would run on the CPU"
    return Check("devices", ALL_GPUS, found >= (expected if users_choice is None else 1), detail)


def crashed_on_the_cpu(report: Report, findings: Iterable[Finding]) -> bool:
    """Whether TensorFlow itself crashed. A crash while importing one of the user's packages does not count."""
    crashed = [check for check in report.checks if check.crashed and check.device.startswith("CPU")]
    return any(not check.name.startswith(PREFIX) for check in crashed) and not _has_machine_fault(findings)


def _has_machine_fault(findings: Iterable[Finding]) -> bool:
    return any(found.severity == "error" and found.code in _FAULTS_OF_THE_MACHINE for found in findings)


def another_stack_may_help(report: Report, findings: Iterable[Finding]) -> bool:
    """True only if an op failed on a GPU that TensorFlow lists. A failed import does not count."""
    failed = [check for check in report.checks if check.failed and re.fullmatch("GPU:[0-9]+", check.device)]
    if _has_machine_fault(findings):
        return False
    # A process that aborts has given its reason only to the log.
    reasons = [*(check.detail for check in failed), *report.log_excerpt]
    return bool(failed) and not any(BUSY.search(reason) or _BROKEN.search(reason) for reason in reasons)
