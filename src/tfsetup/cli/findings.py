"""Shows the results of checks, and the findings that explain a failure."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from tfsetup.cli.output import say, say_prose, say_table
from tfsetup.environment.base import Environment
from tfsetup.model.errors import CheckFailed
from tfsetup.model.report import Finding, Report

_STYLES = {"error": "bold red", "warning": "bold yellow", "harmless": "green"}


def show_findings(findings: Sequence[Finding], *, stderr: bool = False) -> None:
    for found in findings:
        say(f"{found.severity}: {found.code}", _STYLES[found.severity], stderr=stderr)
        say_prose(found.evidence, "  Seen:  ", stderr=stderr)
        say_prose(found.cause, "  Cause: ", stderr=stderr)
        if found.severity != "harmless":
            say("  Fix:   " + found.fix.replace("\n", "\n         "), stderr=stderr)
        say(stderr=stderr)


def show_report(report: Report) -> None:
    say_table(("Check", "Device", "Result", "Detail"), _rows(report))
    if not_run := [check for check in report.checks if not check.ran]:
        say(f"{len(not_run)} more {'checks were' if len(not_run) > 1 else 'check was'} not run.")
    for check in report.warnings:
        if check.fix:
            say_prose(check.fix, f"{check.name} on {check.device}: ")
    if report.libraries:
        say("\nCUDA libraries were loaded from:")
        for folder, names in _by_folder(report.libraries).items():
            say(f"  {folder}")
            say_prose(", ".join(names), "    ")
    if report.log_excerpt:
        say("\nTensorFlow's log says:")
        for line in report.log_excerpt:
            say_prose(line, "  - ")


def verification_error(report: Report, venv: Environment | None = None) -> CheckFailed:
    failed = [check for check in report.checks if check.failed]
    by_device = itertools.groupby(failed, lambda check: check.device)
    names = "; ".join(f"{', '.join(check.name for check in checks)} on {device}" for device, checks in by_device)
    lines = [f"verification failed: {names}", *(f"{check.name}: {check.detail}" for check in failed[:1])]
    return CheckFailed("verification-failed", "\n".join(lines), next_steps(venv, report.log))


def next_steps(venv: Environment | None, log: str | None) -> str:
    option = f" {venv.option}" if venv else ""
    return f"For causes and repairs:  tfsetup doctor{option}" + (f"\nTensorFlow's full log:   {log}" if log else "")


def _rows(report: Report) -> Iterator[tuple[str, str, str, str]]:
    """The failures first."""
    for check in sorted((check for check in report.checks if check.ran), key=lambda check: check.ok):
        yield check.name, check.device, "ok" if check.ok else "FAILED", check.detail
    for result, checks in (("warning", report.warnings), ("not applicable", report.not_applicable)):
        for check in checks:
            yield check.name, check.device, result, check.detail


def _by_folder(libraries: tuple[str, ...]) -> dict[str, list[str]]:
    """The NVIDIA wheels count as one folder."""
    folders: dict[str, list[str]] = {}
    for library in libraries:
        wheels = re.match(r".*/(site-packages|stack)/nvidia/", library)
        folder = f"{wheels[0]}*/lib" if wheels else os.path.dirname(library)
        folders.setdefault(folder, []).append(os.path.basename(library))
    return folders
