import dataclasses
from typing import Annotated, Literal

from typer import Option

from tfsetup.cli.options import Json, NoVerify, SourceOptions, VenvFolder
from tfsetup.cli.outcome_result import OutcomeResult, result_of
from tfsetup.cli.output import finish, say, say_prose
from tfsetup.cli.planning import headline, placed_in
from tfsetup.cli.progress import showing_progress
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.previous import Previous
from tfsetup.environment.venv import Venv, choose_venv
from tfsetup.install.manage.rollback import find_previous, give_back, rollback_options
from tfsetup.install.outcome import Outcome
from tfsetup.install.workflow import install, preview
from tfsetup.model.errors import CheckFailed
from tfsetup.model.fixes import RetryWith
from tfsetup.model.manifest import State
from tfsetup.model.plan_record import PlanRecord
from tfsetup.request.options import InstallOptions
from tfsetup.tools.doctor.explain import explain_failure

_VERDICTS = {
    "verified": "Verified.",
    "gpu-unverified": "Verified on the CPU. Run `tfsetup verify` where the GPU is present.",
}


class Result(OutcomeResult, frozen=True):
    plan: PlanRecord | None  # type: ignore[assignment]  # None where the venv is the user's own again
    state: Literal[State, "unmanaged"]  # type: ignore[assignment]


def command(
    sources: SourceOptions,
    venv: VenvFolder = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would change.")] = False,
    no_verify: NoVerify = False,
    as_json: Json = False,
) -> None:
    """Go back to the packages from before the last change."""
    target = choose_venv(venv)
    with showing_progress() as progress:
        previous = find_previous(target, progress)
    if previous and previous.manifest is None:
        _give_back(target, previous, dry_run=dry_run, as_json=as_json)
        return
    options = rollback_options(target, sources.applied_to(InstallOptions(verify=not no_verify)), previous)
    machine = detect_machine()
    with showing_progress() as progress:
        if dry_run:
            outcome = preview(target, options, machine, progress)
        else:
            outcome = install(target, options, machine, progress, explain_failure)
    result = result_of(dataclasses.replace(outcome, plan=placed_in(outcome.plan, outcome.venv)), Result)
    finish(result, lambda: _show(outcome, dry_run=dry_run), as_json=as_json, error=_error(outcome))


def _give_back(venv: Venv, previous: Previous, *, dry_run: bool, as_json: bool) -> None:
    with showing_progress() as progress:
        changes = give_back(venv, previous, progress, dry_run=dry_run)

    def show() -> None:
        say(f"{'Would go' if dry_run else 'Went'} back to {venv.root} as it was before tfsetup", "bold")
        for change in changes:
            say(f"  {change}")
        if not dry_run:
            say("\nA second rollback undoes this one.")

    finish(Result(True, venv.root, None, "unmanaged", tuple(changes), None, (), False), show, as_json=as_json)


def _error(outcome: Outcome) -> CheckFailed | None:
    if outcome.verify is None or outcome.verify.ok:
        return None
    from tfsetup.cli.findings import verification_error

    error = verification_error(outcome.verify, outcome.venv)
    error.message += f"\n{outcome.venv.root} was left as it was."
    error.steps.append(RetryWith("To go back all the same", ("--no-verify",)))
    return error


def _show(outcome: Outcome, *, dry_run: bool) -> None:
    if outcome.verify and not outcome.verify.ok:
        from tfsetup.cli.findings import show_findings, show_report

        show_report(outcome.verify)
        show_findings(outcome.findings)
        return
    say(f"{'Would go' if dry_run else 'Went'} back to {headline(outcome.plan)}", "bold" if dry_run else "bold green")
    for change in outcome.changes:
        say(f"  {change}")
    if dry_run:
        return
    say()
    say_prose(_VERDICTS.get(outcome.state, "Not verified. To run the checks: tfsetup verify"))
    say("A second rollback undoes this one.")
    request = outcome.venv.require_manifest().request
    if request.project_keys or request.project_lines:
        say_prose("The next `tfsetup install` follows the project again. To stay here, undo the change there too.")
