"""Works out the packages of the next venv. Changes nothing."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.state import recorded_entries
from tfsetup.install.decide import Choice
from tfsetup.install.difference import Difference, difference, find_package
from tfsetup.install.interpreter import find_installed
from tfsetup.install.package_source import LockInputs
from tfsetup.install.private_stack import stack_changes
from tfsetup.model.errors import NothingFits
from tfsetup.model.fixes import Command
from tfsetup.model.progress import Progress
from tfsetup.model.requirement import rival_builds
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.indexes import folder_only, is_on, load_index_settings
from tfsetup.packages.installed import Package, versions_of
from tfsetup.packages.lock import Lock
from tfsetup.packages.ownership import InstalledConstraints, Ownership
from tfsetup.packages.platforms import for_python
from tfsetup.packages.uv import Uv
from tfsetup.plan.add_ons import with_add_ons


@dataclass(frozen=True)
class PackageWork:
    lock: Lock
    survey: InstalledConstraints
    difference: Difference
    changes: list[str]


def make_uv(decision: Choice, scratch: Path, progress: Progress) -> Uv:
    job, merged = decision.job, decision.merged
    if job.wheel_folder:
        indexes = folder_only(job.wheel_folder)
    else:
        indexes = load_index_settings(merged.index_url, job.venv.root).with_index_of(decision.plan.build)
    cache = merged.cache_dir
    if job.no_cache or (not job.cache_dir and is_on(os.environ.get("UV_NO_CACHE"))):
        # Beside the venv and not in /tmp, which is often small. The files that it links to outlive it.
        cache = scratch / "cache"
    return Uv(indexes, cache, progress)


def installed_python(decision: Choice) -> Path | None:
    wanted = decision.wanted_python
    if wanted is None:
        return decision.job.venv.python
    return Path(wanted) if os.path.isabs(wanted) else find_installed(wanted)


def python_options(decision: Choice, python: Path | None) -> list[str]:
    return ["--python", str(python)] if python else for_python(decision.plan.python)


def work_out_packages(decision: Choice, python: Path | None, uv: Uv, scratch: Path) -> PackageWork:
    """`python` is None only in a preview, for a Python that is yet to be downloaded."""
    state, restored = decision.state, decision.source.restored
    inputs = lock_inputs(decision, uv, scratch, python_options(decision, python))
    try:
        lock = decision.lock or decision.source.make_lock(inputs)
    except ResolutionConflict as clash:
        raise clash.with_proof() from None
    if decision.source.manages_packages:
        _refuse_rivals(decision, lock, inputs.survey)
    with_restored = dataclasses.replace(state, packages=state.packages | restored)
    recorded = recorded_entries(decision.job.venv)
    change = difference(lock, with_restored, recorded, inputs.survey, new_python=inputs.new_python)
    changes = [*change.describe(state.packages), *(f"restore {package}" for package in restored.values())]
    return PackageWork(lock, inputs.survey, change, changes + stack_changes(lock.stack, state))


def _refuse_rivals(decision: Choice, lock: Lock, survey: InstalledConstraints) -> None:
    for name, folder in rival_builds(decision.plan.packages).items():
        if name in survey.staying or name in lock.versions:
            remove = Command("Remove it first", ("-m", "pip", "uninstall", name), (str(decision.job.venv.python),))
            message = f"{name} would write over the folder {folder} that TensorFlow {decision.plan.tensorflow} brings"
            raise NothingFits("requirements-clash", message, remove if name in survey.staying else "Leave it out.")


def lock_inputs(decision: Choice, uv: Uv, scratch: Path, target: Sequence[str]) -> LockInputs:
    return LockInputs(decision.plan, decision.request, _survey(decision), decision.has_new_python, uv, scratch, target)


def with_lock(decision: Choice, lock: Lock) -> Choice:
    """The plan says what the resolution has found, too."""
    plan = with_add_ons(decision.plan, lock.versions)
    return dataclasses.replace(decision, plan=replace(plan, reasons=(*plan.reasons, *lock.notes)), lock=lock)


def _survey(decision: Choice) -> InstalledConstraints:
    if not decision.source.manages_packages:
        return InstalledConstraints(staying=versions_of(decision.state.packages))
    return Ownership(
        decision.state.packages | decision.source.restored,
        decision.state.manifest,
        decision.plan,
        keep_versions=decision.source.keeps_installed,
        upgrade=decision.job.upgrade,
        new_python=decision.has_new_python,
        private_stack=decision.source.has_private_stack(decision.plan),
        displaced=decision.state.displaced,
        restored=frozenset(decision.source.restored),
    ).survey()


def locked_versions(lock: Lock, packages: dict[str, Package], survey: InstalledConstraints) -> dict[str, str]:
    found = (find_package(entry, packages) for entry in lock.entries)
    return {each.name: each.version for each in found if each and each.name not in survey.direct_url}
