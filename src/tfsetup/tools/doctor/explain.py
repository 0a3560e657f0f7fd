"""Explains a failed verification."""

from tfsetup.environment.base import Environment
from tfsetup.model.machine import Machine
from tfsetup.model.progress import Progress
from tfsetup.model.report import Finding, Report

_SECONDS_AFTER_A_FAILURE = 120


def explain_failure(target: Environment, machine: Machine, report: Report) -> tuple[Finding, ...]:
    """The faults behind it, as `tfsetup doctor` would name them. It runs no ops again."""
    # Imported here, since most installs pass.
    from tfsetup.model.findings import has_error
    from tfsetup.tools.doctor.examine import examine, explain_checks

    exam = examine(target, machine, Progress(), run_ops=False, seconds=_SECONDS_AFTER_A_FAILURE)
    # A stage's scripts name the place that it is going to have, and no check runs them.
    exam.collected = [each for each in exam.collected if each.code != "venv-moved"]
    if not has_error(exam.collected):
        exam.collected += explain_checks(report, exam.context)
    return exam.faults
