"""Tells whether another CUDA stack, or an older release, may cure a failed verification."""

import re
from collections.abc import Iterable

from tfsetup.model.codes import FindingCode
from tfsetup.model.report import Finding, Report
from tfsetup.verify.imports import PREFIX
from tfsetup.verify.probing import BUSY

# These are faults of the driver or the hardware, so no other CUDA stack would help.
_FAULTS_OF_THE_MACHINE: tuple[FindingCode, ...] = (
    *("driver-not-loaded", "driver-library-mismatch", "driver-hung", "driver-crashed", "driver-error"),
    *("cuinit-unknown-uvm", "fabric-manager-not-running", "libcuda-missing", "libcuda-stub", "nvml-missing"),
    *("gpu-lost", "gpu-access-denied", "gpu-unavailable", "gpu-unlicensed", "gpu-not-visible"),
    *("gpu-memory-already-taken", "mig-without-instances"),
)
_BROKEN = re.compile(r"(?i)ECC.UNCORRECTABLE|SYSTEM_NOT_READY|SYSTEM_DRIVER_MISMATCH")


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
