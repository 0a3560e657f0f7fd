"""The venv that a choice is verified in, and its outcome. It is a stage, or the venv itself if nothing changes."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.choose.choice import Choice
from tfsetup.choose.failures import with_failures
from tfsetup.choose.resolver import make_uv
from tfsetup.environment.state import read_state
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv
from tfsetup.install.changes import changes_for
from tfsetup.install.stage import build_stage
from tfsetup.install.verification import Explain, Verdict, verify_install
from tfsetup.model.base import map_strings
from tfsetup.model.errors import InstallFailed
from tfsetup.model.hints import Scan
from tfsetup.model.plan import Rejection
from tfsetup.model.progress import Progress
from tfsetup.model.proof import Trial
from tfsetup.model.records import AttemptRecord, Manifest, PlanRecord, State, attempt_record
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
    trials: tuple[Trial, ...] = ()
    proof: Trial | None = None  # the one that was kept
    free_cache: str | None = None  # the command that frees the downloads of the candidates that failed

    @property
    def scan(self) -> Scan | None:
        return self.plan.scan


class VenvChanged(Exception):
    """Another tfsetup changed the venv after it was read."""


@contextlib.contextmanager
def staged(venv: Venv, choice: Choice, python: Path, progress: Progress) -> Iterator["Unchanged | Staged"]:
    """A stage that is not committed is gone afterwards."""
    changes, old = changes_for(venv, choice), choice.state.manifest
    if old and not changes.lines:
        yield Unchanged(venv, choice, old, changes.manifest, progress)
        return
    if venv.root.exists() and not os.access(venv.root, os.W_OK):
        raise InstallFailed("not-writable", f"{venv.root} is read-only", "Run as its owner, or use another --venv.")
    transaction = Transaction(venv)
    with transaction.begin(progress):
        if read_state(venv) != choice.state:
            raise VenvChanged
        # The scratch folder is beside the venv, so a cache in it does not fill a small /tmp.
        uv = make_uv(choice, transaction.scratch, progress)
        manifest = build_stage(choice, changes, transaction, python, uv)
        yield Staged(transaction, choice, changes.lines, manifest, progress)


@dataclass(frozen=True)
class Staged:
    transaction: Transaction
    choice: Choice
    changes: tuple[str, ...]
    manifest: Manifest
    progress: Progress

    @property
    def venv(self) -> Venv:
        return self.transaction.stage

    def verify(self, explain: Explain) -> Verdict:
        if not self.choice.inputs.options.verify:
            return Verdict()
        self.transaction.stage.write_manifest(self.manifest)
        return verify_install(self.transaction.stage, self.manifest, self.progress, explain)

    def commit(self, verdict: Verdict, rejection: Rejection | None) -> Outcome:
        """A stage that failed never replaces a venv. Where there is no venv, it is kept for inspection."""
        transaction, manifest, old = self.transaction, self.manifest, self.choice.state.manifest
        venv, failed = transaction.venv, _all_failures(self.choice, rejection)
        failures = with_failures(manifest.failures, manifest.machine, failed)
        # The stage's paths are shown as those that the files are about to have.
        report, findings = map_strings(
            (verdict.report, verdict.findings), lambda text: text.replace(transaction.stage_infix, "")
        )
        keeps_old_venv = verdict.state == "failed" and venv.exists
        if not keeps_old_venv:
            manifest = replace(manifest, state=verdict.state, verification=report, failures=failures)
            transaction.stage.write_manifest(manifest)
            transaction.commit()
        elif old and failed:
            venv.write_manifest(replace(old, failures=failures))
        return Outcome(
            changed=not keeps_old_venv,
            venv=venv,
            plan=manifest.plan,
            state=verdict.state,
            changes=() if keeps_old_venv else self.changes,
            verify=report,
            findings=findings,
            kept_old_venv=keeps_old_venv,
            attempts=tuple(map(attempt_record, failed)),
        )


@dataclass(frozen=True)
class Unchanged:
    """Nothing has to be installed. A venv that has not passed yet is verified where it is."""

    venv: Venv
    choice: Choice
    old: Manifest
    new: Manifest
    progress: Progress

    def verify(self, explain: Explain) -> Verdict:
        state = self.old.state
        has_passed = state == "verified" or (state == "gpu-unverified" and not self.new.plan.gpus_present)
        if has_passed or not self.choice.inputs.options.verify:
            return Verdict(state)
        return verify_install(self.venv, self.new, self.progress, explain)

    def commit(self, verdict: Verdict, rejection: Rejection | None) -> Outcome:
        venv, old, failed = self.venv, self.old, _all_failures(self.choice, rejection)
        failures = with_failures(old.failures, self.new.machine, failed)
        new = replace(self.new, state=verdict.state, verification=verdict.report or old.verification, failures=failures)
        # A run that changes nothing writes nothing, even if its reasons are worded otherwise.
        has_news = replace(new, plan=old.plan, machine=old.machine, tfsetup=old.tfsetup, basis=old.basis) != old
        if has_news and os.access(venv.records, os.W_OK):
            with Transaction(venv).locked(self.progress):
                if venv.read_manifest() != old:
                    raise VenvChanged
                venv.write_manifest(new)
        attempts = tuple(map(attempt_record, failed))
        return Outcome(False, venv, new.plan, new.state, (), verdict.report, verdict.findings, attempts=attempts)


def _all_failures(choice: Choice, last: Rejection | None) -> tuple[Rejection, ...]:
    return (*choice.source.failures, last) if last else choice.source.failures
