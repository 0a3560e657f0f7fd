"""What `install` and `rollback` share: running the install, and reporting its outcome."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from tfsetup.cli.findings import show_findings, show_report, verification_error
from tfsetup.cli.output import finish
from tfsetup.cli.planning import placed_in
from tfsetup.environment.venv import Venv
from tfsetup.install.candidate import Outcome
from tfsetup.install.workflow import install, preview
from tfsetup.model.base import Value
from tfsetup.model.errors import CheckFailed, Step
from tfsetup.model.machine import Machine
from tfsetup.model.progress import Progress
from tfsetup.model.proof import Remedy
from tfsetup.model.records import PlanRecord, State
from tfsetup.model.report import Finding, Report
from tfsetup.request.options import InstallOptions

_LINES_OF_A_FAILED_CHECK = 15


class OutcomeResult(Value, frozen=True):
    """Each key, here and in a subclass, takes its value from the Outcome's field of the same name."""

    changed: bool
    venv: Path
    plan: PlanRecord | None  # None only after a rollback to the venv as it was before tfsetup
    state: Literal[State, "unmanaged"]
    changes: tuple[str, ...]
    verify: Report | None
    findings: tuple[Finding, ...]
    kept_old_venv: bool


def run_install(venv: Venv, options: InstallOptions, machine: Machine, progress: Progress, *, dry_run: bool) -> Outcome:
    if dry_run:
        outcome = preview(venv, options, machine, progress)
    else:
        outcome = install(venv, options, machine, progress, _explain_failure, _find_remedy)
    return dataclasses.replace(outcome, plan=placed_in(outcome.plan, outcome.venv))


def _explain_failure(venv: Venv, machine: Machine, report: Report) -> tuple[Finding, ...]:
    from tfsetup.tools.doctor.examine import explain_failure  # slow to import, and most installs pass

    return explain_failure(venv, machine, report)


def _find_remedy(output: str, venv: Venv, machine: Machine) -> Remedy | None:
    from tfsetup.tools.doctor.remedy import remedy_for

    return remedy_for(output, venv, machine)


def finish_install(
    outcome: Outcome, kind: type[OutcomeResult], show: Callable[[], None], *, as_json: bool, fate: str, fix: Step = ""
) -> None:
    """`show` prints a success. If the verification failed, the error tells the venv's `fate`, and adds `fix`."""
    keys = {name: getattr(outcome, name) for name in kind.__struct_fields__}
    keys["venv"] = outcome.venv.root
    result, report = kind(**keys), outcome.verify
    if report is None or report.ok:
        finish(result, show, as_json=as_json, error=_check_error(outcome))
        return

    def show_failure() -> None:
        show_findings(outcome.findings)
        show_report(report)

    error = verification_error(report, outcome.venv)
    error.message += f"\n{outcome.venv.root} {fate}."
    if fix:
        error.steps.append(fix)
    if outcome.free_cache:
        error.steps.append(f"To free the downloads that failed:  {outcome.free_cache}")
    finish(result, show_failure, as_json=as_json, error=error)


def _check_error(outcome: Outcome) -> CheckFailed | None:
    check = outcome.proof.check if outcome.proof else None
    if check is None or check.ok:
        return None
    # With Python's own heading, the output would look like a crash of tfsetup.
    lines = [f"| {line}" for line in check.output.splitlines() if not line.startswith("Traceback (")]
    end = "\n".join(lines[-_LINES_OF_A_FAILED_CHECK:])
    message = f"the check failed: {check.error}\n{end}"
    return CheckFailed("check-failed", message, f"{outcome.venv.root} has the best of what was tried.")
