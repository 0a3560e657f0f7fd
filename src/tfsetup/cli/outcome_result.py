"""The JSON keys that `install` and `rollback` share."""

from pathlib import Path
from typing import Any, TypeVar

from tfsetup.install.outcome import Outcome
from tfsetup.model.base import Value
from tfsetup.model.manifest import State
from tfsetup.model.plan_record import PlanRecord
from tfsetup.model.report import Finding, Report


class OutcomeResult(Value, frozen=True):
    changed: bool
    venv: Path
    plan: PlanRecord
    state: State
    changes: tuple[str, ...]
    verify: Report | None
    findings: tuple[Finding, ...]
    kept_old_venv: bool


R = TypeVar("R", bound=OutcomeResult)


def result_of(outcome: Outcome, kind: type[R], **own_keys: Any) -> R:
    return kind(
        changed=outcome.changed,
        venv=outcome.venv.root,
        plan=outcome.plan,
        state=outcome.state,
        changes=outcome.changes,
        verify=outcome.verify,
        findings=outcome.findings,
        kept_old_venv=outcome.kept_old_venv,
        **own_keys,
    )
