"""A plan as manifests and bundles store it, and as `--json` prints it. Its keys are public."""

from tfsetup.model.base import Value
from tfsetup.model.fixes import fix_text
from tfsetup.model.machine import Gpu
from tfsetup.model.plan import Backend, Constraint, CudaStack, Plan, PlannedAddOn, PlannedBuild, Rejection
from tfsetup.model.requirement import TENSORFLOW_BUILDS


class RejectedRecord(Value, frozen=True):
    """A newer release that the plan passes over."""

    tensorflow: str
    reason: str


class AttemptRecord(Value, frozen=True):
    """A candidate that failed its verification."""

    tensorflow: str
    stack: str  # empty if it crashed on the CPU
    failed_checks: tuple[str, ...]


class StackRecord(Value, frozen=True):
    name: str
    major: int
    minimum_driver: str
    ptxas_on_path: bool = False
    download_bytes: int = 0
    packages: tuple[str, ...] = ()  # its wheels' names; empty in what tfsetup 0.1.0 stored


class PlanRecord(Value, frozen=True):
    """The fields mean what those of `Plan` do."""

    backend: Backend
    tensorflow: str
    python: str
    platform: str
    packages: dict[str, str]  # with those of the stack
    env: dict[str, str]
    requirements: tuple[str, ...] = ()
    download_bytes: int = 0
    reasons: tuple[str, ...] = ()
    rejected: tuple[RejectedRecord, ...] = ()
    warnings: tuple[str, ...] = ()
    limits: tuple[Constraint, ...] = ()
    cuda: StackRecord | None = None
    gpus: tuple[Gpu, ...] = ()
    gpus_present: bool = True
    constraints: tuple[str, ...] = ()
    build: PlannedBuild | None = None  # None in what tfsetup 0.1.0 stored
    source_pins: dict[str, str] = {}
    add_ons: tuple[PlannedAddOn, ...] = ()
    waived_limits: tuple[Constraint, ...] = ()
    qualified: bool = True

    @property
    def build_names(self) -> frozenset[str]:
        return TENSORFLOW_BUILDS | {self.build.distribution} if self.build else TENSORFLOW_BUILDS


def plan_record(plan: Plan) -> PlanRecord:
    return PlanRecord(
        backend=plan.backend,
        tensorflow=plan.tensorflow,
        python=plan.python,
        platform=plan.platform,
        packages=plan.all_packages,
        env=plan.env,
        requirements=plan.requirements,
        download_bytes=plan.download_bytes,
        reasons=tuple(fix_text([reason.text, *reason.advice]) for reason in plan.reasons),
        rejected=tuple(map(rejected_record, plan.rejections)),
        warnings=plan.warnings,
        limits=plan.limits,
        cuda=_stack_record(plan.stack) if plan.stack else None,
        gpus=plan.gpus,
        gpus_present=plan.gpus_present,
        constraints=plan.constraints,
        build=plan.build,
        source_pins=plan.source_pins,
        add_ons=plan.add_ons,
        waived_limits=plan.waived_limits,
        qualified=plan.qualified,
    )


def _stack_record(stack: CudaStack) -> StackRecord:
    names = tuple(stack.packages)
    return StackRecord(stack.name, stack.major, stack.minimum_driver, stack.ptxas_on_path, stack.download_bytes, names)


def rejected_record(rejection: Rejection) -> RejectedRecord:
    return RejectedRecord(str(rejection.tensorflow), rejection.reason)


def attempt_record(rejection: Rejection) -> AttemptRecord:
    return AttemptRecord(str(rejection.tensorflow), rejection.stack or "", rejection.failed_checks)
