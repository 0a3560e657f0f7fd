"""Tells whether another CUDA stack, or an older release, may cure a failed verification."""

import re
from collections.abc import Iterable

from tfsetup.model.codes import FindingCode
from tfsetup.model.report import Finding, Report
from tfsetup.verify.imports import PREFIX
from tfsetup.verify.probing import BUSY

# These lie below the stack, so every candidate would meet them.
_FAULTS_OF_THE_MACHINE: tuple[FindingCode, ...] = (
    *("driver-not-loaded", "driver-library-mismatch", "driver-hung", "driver-crashed", "driver-error"),
    *("cuinit-unknown-uvm", "fabric-manager-not-running", "libcuda-missing", "libcuda-stub", "nvml-missing"),
    *("gpu-lost", "gpu-access-denied", "gpu-unavailable", "gpu-unlicensed", "gpu-not-visible"),
    *("gpu-memory-already-taken", "mig-without-instances"),
)
_BROKEN = re.compile(r"(?i)ECC.UNCORRECTABLE|SYSTEM_NOT_READY|SYSTEM_DRIVER_MISMATCH")


def crashed_on_the_cpu(report: Report, findings: Iterable[Finding]) -> bool:
    """In TensorFlow itself, and not while one of the user's packages was imported."""
    crashed = [check for check in report.checks if check.crashed and check.device.startswith("CPU")]
    return any(not check.name.startswith(PREFIX) for check in crashed) and not _is_the_machines(findings)


def _is_the_machines(findings: Iterable[Finding]) -> bool:
    return any(found.severity == "error" and found.code in _FAULTS_OF_THE_MACHINE for found in findings)


def another_stack_may_help(report: Report, findings: Iterable[Finding]) -> bool:
    """Only where an op failed on a GPU that TensorFlow lists. A failed import, of an add-on too, is no such case."""
    failed = [check for check in report.checks if check.failed and re.fullmatch("GPU:[0-9]+", check.device)]
    if _is_the_machines(findings):
        return False
    # A process that aborts has given its reason only to the log.
    reasons = [*(check.detail for check in failed), *report.log_excerpt]
    return bool(failed) and not any(BUSY.search(reason) or _BROKEN.search(reason) for reason in reasons)
