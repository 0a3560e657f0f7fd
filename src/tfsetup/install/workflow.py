"""The install: choose, stage and verify, then commit the candidate or reject it."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tfsetup.choose.choice import Choice
from tfsetup.choose.chooser import Chooser
from tfsetup.choose.cure import without_build
from tfsetup.choose.inputs import inputs_for_install
from tfsetup.choose.resolver import LocalResolver, make_uv
from tfsetup.detect.pythons import find_installed
from tfsetup.environment.state import read_state
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv
from tfsetup.install import interpreter
from tfsetup.install.candidate import Outcome, VenvChanged, staged
from tfsetup.install.changes import changes_for
from tfsetup.install.guards import check_target, conda_advice
from tfsetup.install.trials import FindRemedy, Trials
from tfsetup.install.verification import Explain, Verdict, rejection_for
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Rejection
from tfsetup.model.progress import Progress
from tfsetup.model.records import PlanRecord
from tfsetup.packages.cache import free_cache_command
from tfsetup.packages.uv_failures import BuildFailed
from tfsetup.plan.pythons import how_to_get_python
from tfsetup.request.options import InstallOptions

_MOST_CANDIDATES = 3


def install(
    venv: Venv,
    options: InstallOptions,
    machine: Machine,
    progress: Progress,
    explain: Explain,
    find_remedy: FindRemedy | None = None,
) -> Outcome:
    if options.sync:
        venv, options, synced = _sync_project(venv, options, machine, progress)
        return _after_sync(install(venv, options, machine, progress, explain, find_remedy), synced)
    outcome = None
    while outcome is None:  # it goes round only if another tfsetup changes the venv meanwhile
        Transaction(venv).recover_if_needed(progress)
        with _chooser_for(venv, options, machine, progress) as chooser, contextlib.suppress(VenvChanged):
            outcome = _install_best_candidate(venv, chooser, Trials(chooser, find_remedy, progress), progress, explain)
    if outcome.state == "failed" or not (outcome.changed or options.kernel is not None):
        return outcome
    from tfsetup.install.kernel import with_kernel, without_dead_kernel

    if options.kernel is None:
        return without_dead_kernel(outcome, progress)
    return with_kernel(outcome, options.kernel, progress)


def _sync_project(
    venv: Venv, options: InstallOptions, machine: Machine, progress: Progress
) -> tuple[Venv, InstallOptions, list[str]]:
    """A sync cannot be undone, so the choice is first made from the lock. A refusal then has changed nothing."""
    from tfsetup.choose.managed.source import holdings_of
    from tfsetup.install.project_sync import first_lock, require_tool, sync

    assert options.managed
    require_tool(options.managed)
    Transaction(venv).recover_if_needed(progress)
    with first_lock(options.managed, progress), _chooser_for(venv, options, machine, progress) as chooser:
        choice = chooser.next()
        wanted = holdings_of(choice.source).interpreter
        python = Path(wanted) if os.path.isabs(wanted) else find_installed(wanted)
        if python is None and chooser.inputs.missing_python == "download":
            python = _download_python(wanted, choice, progress)
        if python is None:
            raise _no_python(wanted, machine)
    venv, changes = sync(choice, python, progress)
    request = replace(options.request, extras=choice.request.extras)
    return venv, dataclasses.replace(options, request=request, sync=False), changes


def _after_sync(outcome: Outcome, changes: list[str]) -> Outcome:
    return dataclasses.replace(outcome, changed=outcome.changed or bool(changes), changes=(*changes, *outcome.changes))


def _install_best_candidate(
    venv: Venv, chooser: Chooser, trials: Trials, progress: Progress, explain: Explain
) -> Outcome:
    _refuse_missing_python(chooser)
    choice = chooser.next()
    failed: list[PlanRecord] = []
    while True:
        choice, python = _with_python(chooser, choice, progress)
        try:
            with staged(venv, choice, python, progress) as candidate:
                verdict = candidate.verify(explain)
                rejection = rejection_for(choice, verdict)
                failed += [choice.record()] if rejection else []
                following = _next_choice(chooser, choice, rejection, verdict, progress) if rejection else None
                following = following or trials.following(choice, candidate.venv, verdict)
                if following is None:
                    outcome = candidate.commit(verdict, rejection)
                    free = _how_to_free(failed, choice, outcome)
                    return dataclasses.replace(outcome, trials=tuple(trials.done), proof=trials.kept, free_cache=free)
        except BuildFailed as error:
            if (following := without_build(chooser, error)) is None:
                raise
            progress.warn(f"{error.summary}. Looking for a way without that build.")
        choice = following


def _how_to_free(failed: list[PlanRecord], last: Choice, outcome: Outcome) -> str | None:
    if not failed or last.inputs.options.no_cache:
        return None
    in_use = outcome.plan.packages if outcome.state != "failed" else {}
    return free_cache_command(failed, last.inputs.merged.cache_dir, in_use)


def preview(venv: Venv, options: InstallOptions, machine: Machine, progress: Progress) -> Outcome:
    """What `install` would do. It asks the index only where packages may change."""
    with _chooser_for(venv, options, machine, progress) as chooser:
        choice = chooser.next()
    changes, old = changes_for(venv, choice), choice.state.manifest
    state = old.state if old and not changes.lines else "unverified"
    outcome = Outcome(bool(changes.lines), venv, changes.manifest.plan, state, changes.lines)
    if options.sync:
        from tfsetup.install.project_sync import coming_changes

        return _after_sync(outcome, coming_changes(choice))
    return outcome


@contextlib.contextmanager
def _chooser_for(venv: Venv, options: InstallOptions, machine: Machine, progress: Progress) -> Iterator[Chooser]:
    with conda_advice(venv, options), tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        check_target(venv)
        inputs = inputs_for_install(options, read_state(venv), machine)
        yield Chooser(inputs, LocalResolver(Path(scratch), progress))


def _with_python(chooser: Chooser, choice: Choice, progress: Progress) -> tuple[Choice, Path]:
    """The choice's Python, downloaded if need be. Failing that, the best choice for an installed one."""
    python = choice.find_python()
    if python is None and chooser.inputs.missing_python == "download":
        python = _download_python(str(choice.wanted_python), choice, progress)
        if python is None:
            chooser.reject(choice, Rejection("no-python", "cannot be downloaded", python=choice.plan.python))
            choice = chooser.next()
            python = choice.find_python()
    if python is None:
        raise _no_python(str(choice.wanted_python), choice.inputs.machine)
    return choice, python


def _download_python(version: str, choice: Choice, progress: Progress) -> Path | None:
    progress.step(f"Downloading Python {version}")
    return interpreter.fetch(version, make_uv(choice, Path(), progress))


def _refuse_missing_python(chooser: Chooser) -> None:
    """Before the index is asked, so that this error is quick and needs no network."""
    if chooser.inputs.missing_python == "refuse":
        planned = chooser.plan()
        if not planned.is_open and planned.find_python() is None:
            raise _no_python(str(planned.wanted_python), planned.inputs.machine)


def _no_python(wanted: str, machine: Machine) -> NothingFits:
    installed = ", ".join(machine.pythons or ()) or "none"
    message = f"Python {wanted} is not installed, and uv cannot download it\nInstalled: {installed}."
    return NothingFits("no-python", message, how_to_get_python(wanted, machine.os))


def _next_choice(
    chooser: Chooser, failed: Choice, rejection: Rejection, verdict: Verdict, progress: Progress
) -> Choice | None:
    if not chooser.inputs.options.retry or len(failed.source.failures) + 1 >= _MOST_CANDIDATES:
        return None
    chooser.reject(failed, rejection)
    try:
        choice = chooser.next()
    except NothingFits:
        return None
    what = f"with the stack {rejection.stack} failed on this GPU" if rejection.stack else "crashed on the CPU"
    assert verdict.report
    plan, first = choice.plan, next(check for check in verdict.report.checks if check.failed)
    following = f"{plan.tensorflow} with {plan.stack.name}" if plan.stack else plan.tensorflow
    progress.warn(f"TensorFlow {rejection.tensorflow} {what}. Trying {following}.\n{first.name}: {first.detail}")
    return choice
