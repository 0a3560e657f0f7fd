"""Builds the next venv on the stage."""

from pathlib import Path

from msgspec.structs import replace

from tfsetup.choose.choice import Choice
from tfsetup.environment.activation import scripts_digest
from tfsetup.environment.displacement import moved_from, relocate
from tfsetup.environment.hooks import write_hooks
from tfsetup.environment.payloads import compile_bytecode
from tfsetup.environment.previous import packages_to_keep, read_previous, record_previous, restore_packages
from tfsetup.environment.ptx_patch import is_patched, set_patch
from tfsetup.environment.records import copy_linked_files, remove_overwritten
from tfsetup.environment.state import stack_folder, stack_packages
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv
from tfsetup.install import interpreter
from tfsetup.install.changes import Changes, next_manifest
from tfsetup.install.difference import locked_versions
from tfsetup.install.sync import synchronise
from tfsetup.model.records import FORMAT, Manifest
from tfsetup.packages.lock import Lock, not_among
from tfsetup.packages.uv import Uv
from tfsetup.system import trees
from tfsetup.system.files import write_by_rename


def build_stage(choice: Choice, changes: Changes, transaction: Transaction, python: Path, uv: Uv) -> Manifest:
    venv, stage, lock, manifest = transaction.venv, transaction.stage, choice.lock, changes.manifest
    if venv.exists:
        _start_from_venv(choice, transaction, python, uv, with_packages=_needs_packages(choice, manifest, venv))
    else:
        interpreter.create_venv(stage, python, uv)
    if lock and changes.packages:
        synchronise(transaction, lock, choice.plan, changes.packages, uv)
    if manifest.plan.ptx_patch and not is_patched(stage.packages()):
        uv.progress.step("Correcting TensorFlow's library for this GPU")
    set_patch(stage, manifest.plan.ptx_patch)
    if lock and changes.packages:
        packages = stage.packages()
        installed = locked_versions(lock, packages, choice.installed_constraints)
        added = (packages.keys() - choice.state.packages.keys()) | (packages.keys() & manifest.added)
        manifest = replace(next_manifest(venv, choice, installed, lock.stack_versions), added=tuple(sorted(added)))
        if not manifest.hooks_only:
            _record_lock(choice, transaction, lock)
    elif manifest.hooks_only and choice.inputs.options.verify:
        compile_bytecode(stage, uv_cache=uv.find_cache())
    manifest = choice.source.as_recorded(_with_fingerprints(manifest, stage))
    relocate(stage, transaction.stage_infix)
    write_hooks(stage, manifest, venv.root)
    has_users_lines = venv.exists and scripts_digest(venv) != manifest.scripts_digest
    return manifest if has_users_lines else replace(manifest, scripts_digest=scripts_digest(stage))


def _needs_packages(choice: Choice, new: Manifest, venv: Venv) -> bool:
    """Staging TensorFlow's files takes seconds. Hooks that are not tried out do not need them."""
    options, old = choice.inputs.options, choice.state.manifest
    is_run = options.verify or options.check
    changes_files = moved_from(venv) or is_patched(choice.state.packages) != bool(new.plan.ptx_patch)
    return bool(not new.hooks_only or is_run or changes_files or (old and old.added))


def _start_from_venv(choice: Choice, transaction: Transaction, python: Path, uv: Uv, *, with_packages: bool) -> None:
    venv, stage, old = transaction.venv, transaction.stage, choice.state.manifest
    if choice.wanted_python:
        interpreter.check_can_change_python(venv, python)
    transaction.clone(repair=True, with_packages=with_packages)
    if old and old.needs_reinstall:
        trees.remove(stack_folder(stage))
    if old:
        remove_overwritten(stage, old.added)
    if choice.wanted_python:
        interpreter.change_python(stage, python, uv)
    if old and old.format < FORMAT:  # an older tfsetup left its packages as links into uv's cache
        _unlink_from_cache(stage, old)
    if choice.source.restored and (previous := read_previous(venv)):
        restore_packages(venv, stage, previous)


def _unlink_from_cache(stage: Venv, old: Manifest) -> None:
    own = [package for name, package in stage.packages().items() if name in old.installed and not package.conda_name]
    copy_linked_files([*own, *stack_packages(stage).values()], own_links=2)


def _record_lock(choice: Choice, transaction: Transaction, lock: Lock) -> None:
    """A repair changes no version, so `rollback` still goes back to the state before the last real change."""
    venv, stage, state = transaction.venv, transaction.stage, choice.state
    if venv.exists:
        kept, recorded = packages_to_keep(state, stage), state.recorded
        is_first = state.manifest is None or state.manifest.hooks_only
        has_other_lock = not_among(lock.entries, recorded) or not_among(recorded, lock.entries)
        has_other_stack = state.manifest and state.manifest.stack != lock.stack_versions
        if is_first or (recorded and (kept or has_other_lock or has_other_stack or choice.has_new_python)):
            record_previous(venv, state, stage, kept)
    write_by_rename(stage.lock_file, lock.text)


def _with_fingerprints(manifest: Manifest, stage: Venv) -> Manifest:
    packages = stage.packages()
    fingerprints = {name: value for name, value in manifest.fingerprints.items() if name in manifest.added}
    fingerprints |= {name: packages[name].fingerprint for name in manifest.installed}
    return replace(manifest, fingerprints=dict(sorted(fingerprints.items())))
