"""The main job: decide, build aside, verify, change over."""

import dataclasses
import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.state import read_state
from tfsetup.environment.transaction import Transaction
from tfsetup.install import interpreter
from tfsetup.install.changes import (
    metadata_changes,
    next_manifest,
    other_changes,
    packages_are_current,
    was_resolved_for,
)
from tfsetup.install.decide import Choice, decide
from tfsetup.install.failures import with_failures
from tfsetup.install.guards import check_target
from tfsetup.install.outcome import Outcome
from tfsetup.install.package_work import PackageWork, installed_python, locked_versions, make_uv, work_out_packages
from tfsetup.install.retry import announce_next, give_up
from tfsetup.install.search import choose
from tfsetup.install.stage import build_stage
from tfsetup.install.verification import Explain, Verdict, verify_install
from tfsetup.model.base import map_strings, minor_of
from tfsetup.model.errors import InstallFailed, NothingFits
from tfsetup.model.manifest import Manifest
from tfsetup.model.plan import NO_STACK
from tfsetup.model.progress import Progress
from tfsetup.plan.pythons import how_to_get_python
from tfsetup.request.options import InstallOptions


def preview(job: InstallOptions, progress: Progress | None = None) -> Outcome:
    """What `install` would do. It asks the index only where packages may change."""
    check_target(job.venv)
    progress = progress or Progress()
    decision = choose(decide(job), progress)
    manifest = _manifest_as_it_stands(decision)
    changes = other_changes(decision, manifest)
    if not packages_are_current(decision):
        with tempfile.TemporaryDirectory(prefix="tfsetup-") as folder:
            uv = make_uv(decision, Path(folder), progress)
            work = work_out_packages(decision, installed_python(decision), uv, Path(folder))
        changes += work.changes
        manifest = next_manifest(decision, work.lock.versions, work.lock.stack_versions)
    changes = changes or metadata_changes(decision, manifest)
    old = decision.state.manifest
    return Outcome(
        bool(changes), job.venv, manifest.plan, old.state if old and not changes else "unverified", tuple(changes)
    )


def install(job: InstallOptions, progress: Progress, explain: Explain) -> Outcome:
    outcome: Outcome | InstallOptions = job
    while isinstance(outcome, InstallOptions):
        outcome = _attempt(outcome, progress, explain)
    if outcome.state == "failed" or not (outcome.changed or job.kernel is not None):
        return outcome
    from tfsetup.install.kernel import with_kernel, without_dead_kernel

    return without_dead_kernel(outcome, progress) if job.kernel is None else with_kernel(outcome, job.kernel, progress)


def _attempt(job: InstallOptions, progress: Progress, explain: Explain) -> Outcome | InstallOptions:
    """A job is to be done anew: another tfsetup changed the venv meanwhile, or a candidate was given up."""
    transaction = Transaction(job.venv)
    if transaction.has_leftovers:  # another install is running, or one was cut short
        with transaction.locked(progress):
            transaction.recover()
    check_target(job.venv)
    decision, python = _with_python(choose(decide(job), progress), progress)
    manifest = _manifest_as_it_stands(decision)
    changes, lesser = other_changes(decision, manifest), metadata_changes(decision, manifest)
    is_current = packages_are_current(decision)
    if is_current and not (changes or lesser):
        return _leave_as_it_is(decision, manifest, progress, explain)
    if job.venv.root.exists() and not os.access(job.venv.root, os.W_OK):
        raise InstallFailed("not-writable", f"{job.venv.root} is read-only", "Run as its owner, or use another --venv.")
    with transaction.begin(progress):
        if read_state(job.venv) != decision.state:
            return job
        uv = make_uv(decision, transaction.scratch, progress)
        work = None if is_current else work_out_packages(decision, python, uv, transaction.scratch)
        if work:
            changes += work.changes or _stale_records(decision, work)
        changes = changes or lesser
        if changes:
            manifest = build_stage(decision, transaction, work, python, uv, manifest)
            return _verify_and_commit(decision, transaction, manifest, changes, progress, explain)
    old = decision.state.manifest
    assert old is not None
    return _leave_as_it_is(decision, next_manifest(decision, old.installed, old.stack), progress, explain)


def _manifest_as_it_stands(decision: Choice) -> Manifest:
    old = decision.state.manifest
    if old and was_resolved_for(decision):
        return next_manifest(decision, old.installed, old.stack)
    return next_manifest(decision, {}, old.stack if old and old.hooks_only and decision.plan.cuda else {})


def _stale_records(decision: Choice, work: PackageWork) -> list[str]:
    """No package changes, but the manifest or the lock may be behind."""
    if not decision.source.manages_packages:
        return ["the manifest records the stack as it is now"]
    old, now = decision.state.manifest, locked_versions(work.lock, decision.state.packages, work.survey)
    lock_file = decision.job.venv.lock_file
    is_recorded = (
        old and old.installed == now and lock_file.exists() and lock_file.read_bytes() == work.lock.text.encode()
    )
    return [] if is_recorded else ["the lock records the packages as they are now"]


def _with_python(decision: Choice, progress: Progress) -> tuple[Choice, Path]:
    """The planned Python, fetched if need be. Failing that, the best plan for an installed one."""
    python, job = installed_python(decision), decision.job
    if python is None and interpreter.downloads_allowed() and not job.wheel_folder:
        progress.step(f"Downloading Python {decision.wanted_python}")
        python = interpreter.fetch(str(decision.wanted_python), make_uv(decision, Path(), progress))
    if python is None:
        crashed = {minor_of(attempt.tensorflow) for attempt in job.given_up if attempt.stack == NO_STACK}
        unresolved = tuple(each for each in job.unresolved if each.release in crashed)
        decision = choose(decide(dataclasses.replace(job, unresolved=unresolved), missing_python="refuse"), progress)
        python = installed_python(decision)
    if python is None:
        installed = ", ".join(decision.machine.pythons or ()) or "none"
        raise NothingFits(
            "no-python",
            f"Python {decision.wanted_python} is not installed, and uv cannot download it\nInstalled: {installed}.",
            how_to_get_python(str(decision.wanted_python), decision.machine.os),
        )
    return decision, python


def _leave_as_it_is(decision: Choice, new: Manifest, progress: Progress, explain: Explain) -> Outcome | InstallOptions:
    """Nothing has to be installed. A venv that has not passed yet is verified where it stands."""
    venv, old = decision.job.venv, decision.state.manifest
    assert old is not None
    verdict = Verdict(old.state)
    has_passed = old.state == "verified" or (old.state == "gpu-unverified" and not new.plan.gpus_present)
    if decision.job.verify and not has_passed:
        verdict = verify_install(venv, new, progress, explain)
    following = give_up(decision, verdict)
    if following and announce_next(decision, following, progress):
        return following
    attempts = (following or decision.job).given_up
    failures = with_failures(old.failures, decision.machine, attempts)
    new = replace(new, state=verdict.state, verification=verdict.report or old.verification, failures=failures)
    if _is_worth_saving(old, new) and os.access(venv.records, os.W_OK):
        with Transaction(venv).locked(progress):
            if venv.read_manifest() != old:
                return decision.job
            venv.write_manifest(new)
    return Outcome(
        False, venv, new.plan, new.state, verify=verdict.report, findings=verdict.findings, attempts=attempts
    )


def _is_worth_saving(old: Manifest, new: Manifest) -> bool:
    """A run that changes nothing writes nothing, although its reasons are worded otherwise."""
    return replace(new, plan=old.plan, machine=old.machine, tfsetup=old.tfsetup, basis=old.basis) != old


def _verify_and_commit(
    decision: Choice,
    transaction: Transaction,
    manifest: Manifest,
    changes: list[str],
    progress: Progress,
    explain: Explain,
) -> Outcome | InstallOptions:
    venv, stage = transaction.venv, transaction.stage
    verdict = Verdict()
    if decision.job.verify:
        stage.write_manifest(manifest)
        verdict = verify_install(stage, manifest, progress, explain)
    following = give_up(decision, verdict)
    if following and announce_next(decision, following, progress):
        return following
    attempts = (following or decision.job).given_up
    failures = with_failures(manifest.failures, decision.machine, attempts)
    # The stage's paths are shown as those that the files are about to have.
    report, findings = map_strings(
        (verdict.report, verdict.findings), lambda text: text.replace(transaction.stage_infix, "")
    )
    if verdict.state == "failed" and venv.exists:
        if attempts and (old := decision.state.manifest):
            venv.write_manifest(replace(old, failures=failures))
        return Outcome(
            False, venv, manifest.plan, verdict.state, (), report, findings, kept_old_venv=True, attempts=attempts
        )
    stage.write_manifest(replace(manifest, state=verdict.state, verification=report, failures=failures))
    transaction.commit()
    return Outcome(True, venv, manifest.plan, verdict.state, tuple(changes), report, findings, attempts=attempts)
