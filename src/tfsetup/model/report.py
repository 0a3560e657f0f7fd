"""What verification and diagnosis found."""

from typing import Literal

from tfsetup.model.base import Value
from tfsetup.model.codes import FindingCode
from tfsetup.model.errors import Command


class Check(Value, frozen=True):
    name: str
    device: str  # "CPU:0", "GPU:0", ...
    ok: bool
    detail: str
    ran: bool = True  # False where an earlier failure kept it from running, or where it does not apply
    fix: str = ""  # what to do about a warning, where that is known
    crashed: bool = False  # it ended the process, as with a segmentation fault

    @property
    def failed(self) -> bool:
        return self.ran and not self.ok


class Report(Value, frozen=True):
    ok: bool
    checks: tuple[Check, ...]
    tensorflow: str | None = None
    libraries: tuple[str, ...] = ()  # the files that CUDA libraries were loaded from
    log: str | None = None  # the file that holds TensorFlow's own output
    log_excerpt: tuple[str, ...] = ()  # after a failure, the lines that matter
    # The next two are not in `checks`, so every one of `checks` passed if the report is ok.
    warnings: tuple[Check, ...] = ()  # they failed without failing the verdict
    not_applicable: tuple[Check, ...] = ()  # this release or device cannot have them


class Finding(Value, frozen=True):
    code: FindingCode
    severity: Literal["error", "warning", "harmless"]
    evidence: str
    cause: str
    fix: str
    commands: tuple[Command, ...] = ()  # those in `fix`, as values


Result = Literal["passed", "failed", "not run", "warning", "not applicable"]


class ReportedGpu(Value, frozen=True):
    name: str
    compute_capability: str | None = None
    gfx: str | None = None
    memory_bytes: int | None = None
    mig: bool | None = None


class ReportedCheck(Value, frozen=True):
    name: str
    device: str
    result: Result
    detail: str = ""


class HardwareReport(Value, frozen=True, kw_only=True):
    """What `verify --report` writes: which GPU, driver and stack passed which checks, and nothing of the user."""

    format: Literal[1]
    tfsetup: str
    date: str  # as in "2026-12-25"
    ok: bool
    backend: str
    platform: str
    wsl: bool = False
    container: bool = False
    gpus: tuple[ReportedGpu, ...] = ()  # those that were checked
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver supports
    tensorflow: str | None = None
    stack: str | None = None  # the recipe's name for it; None unless tfsetup installed it and it is unchanged
    packages: dict[str, str] = {}  # TensorFlow, Keras, NumPy and NVIDIA's wheels
    checks: tuple[ReportedCheck, ...] = ()
