import dataclasses
import functools
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from tfsetup.cli.options import Json, NoVerify, Packages, RequestOptions, SettingsOptions, SourceOptions, Yes
from tfsetup.cli.outcome_result import OutcomeResult, result_of
from tfsetup.cli.output import finish, say, say_prose
from tfsetup.cli.planning import (
    VenvOptions,
    headline,
    in_project,
    placed_in,
    read_options,
    show_environment,
    show_reasons,
)
from tfsetup.cli.progress import showing_progress
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.venv import (
    CondaEnvironment,
    Venv,
    active_conda_environment,
    choose_venv,
    other_project_of_active_venv,
)
from tfsetup.install.guards import check_target, unnamed_target
from tfsetup.install.outcome import Outcome
from tfsetup.install.workflow import install, preview
from tfsetup.model.errors import CheckFailed
from tfsetup.model.machine import Machine
from tfsetup.model.plan_record import AttemptRecord
from tfsetup.packages.conda_meta import conda_program
from tfsetup.request.project import with_lock_file
from tfsetup.request.values import refuse_together
from tfsetup.system.quoting import POWERSHELL, quoted, users_shell
from tfsetup.system.shells import quote_powershell
from tfsetup.tools.doctor.explain import explain_failure

_MOST_CHANGES_SHOWN = 12


class _WithOptionalKernelName(TyperCommand):
    """typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], "-"]
        pairs = zip(args, following, strict=False)
        return super().parse_args(ctx, ["--kernel=" if a == "--kernel" and b.startswith("-") else a for a, b in pairs])


COMMAND_CLASS = _WithOptionalKernelName


class Result(OutcomeResult, frozen=True):
    kernel: Path | None
    attempts: tuple[AttemptRecord, ...]


def command(
    wanted: RequestOptions,
    settings: SettingsOptions,
    where: VenvOptions,
    sources: SourceOptions,
    packages: Packages = None,
    lock: Annotated[Path | None, Option("--lock", metavar="FILE", help="Reproduce an install from its lock.")] = None,
    bundle: Annotated[Path | None, Option("--from", metavar="DIR", help="Install a bundle, with no network.")] = None,
    hooks_only: Annotated[
        bool | None, Option("--hooks-only/--no-hooks-only", help="Leave the packages to the tool that owns the venv.")
    ] = None,
    kernel: Annotated[str | None, Option("--kernel", metavar="[NAME]", help="Register a Jupyter kernel.")] = None,
    with_driver: Annotated[bool, Option("--install-driver", help="Install the NVIDIA driver first.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would change.")] = False,
    no_verify: NoVerify = False,
    no_retry: Annotated[bool, Option("--no-retry", help="Stop at the first failed verification.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Install TensorFlow into a venv, and verify it with real ops."""
    wanted = wanted.with_packages(packages)
    choosing = wanted.choosing_packages | {"--without": where.without, "--upgrade": where.upgrade}
    refuse_together({"--lock": lock, "--from": bundle}, {**choosing, "--legacy-keras": wanted.legacy_keras})
    refuse_together({"--lock": lock, "--from": bundle, "--hooks-only": hooks_only})
    refuse_together({"--hooks-only": hooks_only}, {**choosing, "--python": wanted.python})
    refuse_together({"--install-driver": with_driver}, {"--cpu": wanted.cpu, "--dry-run": dry_run})
    venv = choose_venv(where.venv, may_be_new=True)
    options = sources.applied_to(read_options(wanted, settings, where))
    options = dataclasses.replace(
        options, hooks_only=hooks_only, verify=not no_verify, retry=not no_retry, kernel=kernel
    )
    if lock:
        options = with_lock_file(options, lock)
    elif bundle:
        from tfsetup.tools.bundle.folder import with_bundle

        options = with_bundle(options, bundle, venv, dry_run=dry_run)
    else:
        venv, options = in_project(venv, options, where)
    if where.venv is None:
        venv = unnamed_target(venv, options)
    if kernel:
        from tfsetup.environment.jupyter import kernel_id

        kernel_id(kernel)
    machine = detect_machine()
    if with_driver:
        machine = _install_driver(venv, machine, yes=yes)

    is_new = not venv.exists
    with showing_progress() as progress:
        if where.venv is None and (other := other_project_of_active_venv()):
            progress.warn(f"The active venv belongs to the project in {other}, so {venv.root} is used.")
        if dry_run:
            outcome = preview(venv, options, machine, progress)
        else:
            outcome = install(venv, options, machine, progress, explain_failure)
    outcome = dataclasses.replace(outcome, plan=placed_in(outcome.plan, outcome.venv))
    show = _show_preview if dry_run else functools.partial(_show, is_new=is_new, is_named=bool(where.venv))
    result = result_of(outcome, Result, kernel=outcome.kernel, attempts=outcome.attempts)
    finish(result, lambda: show(outcome), as_json=as_json, error=_error(outcome))


def _install_driver(venv: Venv, machine: Machine, *, yes: bool) -> Machine:
    """Returns the machine as it is afterwards."""
    from tfsetup.cli.commands.driver import install_driver
    from tfsetup.tools.driver.workflow import plan_for_machine

    check_target(venv)
    has_changed = install_driver(plan_for_machine(machine), machine, yes=yes)
    return detect_machine() if has_changed else machine


def _error(outcome: Outcome) -> CheckFailed | None:
    if outcome.verify is None or outcome.verify.ok:
        return None
    from tfsetup.cli.findings import verification_error

    error = verification_error(outcome.verify, outcome.venv)
    fate = "was left as it was" if outcome.kept_old_venv else "is kept for inspection, marked as failed"
    error.message += f"\n{outcome.venv.root} {fate}."
    return error


def _show_preview(outcome: Outcome) -> None:
    say(headline(outcome.plan), "bold")
    show_reasons(outcome.plan)
    say(f"\nWould change in {outcome.venv.root}:" if outcome.changed else "\nNothing would change.")
    for change in outcome.changes:
        say(f"  {change}")


def _changes_in_short(changes: tuple[str, ...]) -> str:
    rest = len(changes) - _MOST_CHANGES_SHOWN
    return f"Changed: {'; '.join(changes[:_MOST_CHANGES_SHOWN])}{f'; and {rest} more' if rest > 0 else ''}."


def _show(outcome: Outcome, *, is_new: bool, is_named: bool) -> None:
    plan, report = outcome.plan, outcome.verify
    if report and not report.ok:
        from tfsetup.cli.findings import show_findings, show_report

        show_report(report)
        show_findings(outcome.findings)
        return
    say(f"{'Installed' if outcome.changed else 'Already installed:'} {headline(plan)}", "bold green")
    show_reasons(plan, *([_changes_in_short(outcome.changes)] if outcome.changed and not is_new else []))
    say()
    say_prose(_verdict(outcome))
    show_environment(f"In {outcome.venv.root}, with or without activation", plan)
    if outcome.kernel:
        say(f"\nThe Jupyter kernel is {outcome.kernel.name}")
    say(f"\nActivate it:  {activation_line(outcome.venv)}")
    if not is_named and (hint := conda_hint(outcome.venv)):
        say(hint)


def _verdict(outcome: Outcome) -> str:
    if outcome.state in ("unverified", "failed"):
        last = "Not verified" if outcome.state == "unverified" else "Its last verification failed"
        return f"{last}. To run the checks: tfsetup verify"
    passed = "Verified earlier."
    if report := outcome.verify:
        devices = dict.fromkeys(check.device for check in report.checks if ":" in check.device)
        passed = f"Verified: {len(report.checks)} checks passed on {', '.join(devices)}."
    if outcome.state == "gpu-unverified":
        return f"{passed} The GPU is unverified: run `tfsetup verify` where it is present."
    return passed


def activation_line(venv: Venv) -> str:
    if isinstance(venv, CondaEnvironment):
        return f"{conda_program()} activate {quoted(venv.root)}"
    here = Path.cwd()
    folder = os.path.join(os.curdir, venv.bin.relative_to(here)) if venv.bin.is_relative_to(here) else str(venv.bin)
    script = os.path.join(folder, "activate")
    shell = users_shell()
    if shell in POWERSHELL:
        name = next((path.name for path in venv.bin.glob("[Aa]ctivate.ps1")), "activate.ps1")
        return f"& {quote_powershell(os.path.join(folder, name))}"
    if shell == "cmd":
        return f'"{script}.bat"'
    if shell == "fish":
        return f"source {quoted(f'{script}.fish', shell)}"
    if shell in ("csh", "tcsh"):
        return f"source {quoted(f'{script}.csh', shell)}"
    return f"{'source' if shell in ('bash', 'zsh') else '.'} {shlex.quote(script)}"


def conda_hint(venv: Venv) -> str | None:
    """For a user who named no venv, and may have expected the active conda environment."""
    conda = active_conda_environment()
    if conda is None or conda.root == venv.root or not conda.is_changeable:
        return None
    return f"The active conda environment was not changed. To use that instead:\n  tfsetup install {conda.option}"
