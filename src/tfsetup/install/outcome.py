"""What an install gives back."""

from dataclasses import dataclass
from pathlib import Path

from tfsetup.environment.venv import Venv
from tfsetup.model.manifest import State
from tfsetup.model.plan_record import AttemptRecord, PlanRecord
from tfsetup.model.report import Finding, Report


@dataclass(frozen=True)
class Outcome:
    changed: bool
    venv: Venv
    plan: PlanRecord
    state: State
    changes: tuple[str, ...] = ()  # a line each, as in "numpy 2.0.2 -> 1.26.4"
    verify: Report | None = None
    findings: tuple[Finding, ...] = ()
    kept_old_venv: bool = False  # because the new one failed its verification
    kernel: Path | None = None
    attempts: tuple[AttemptRecord, ...] = ()
