"""Takes out what the manifest says that tfsetup added, and nothing else."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfsetup.environment.activation import scripts_digest
from tfsetup.environment.clone import toolkit_files
from tfsetup.environment.hooks import STARTUP_MODULE, remove_hooks
from tfsetup.environment.jupyter import remove_kernel
from tfsetup.environment.previous import forget_previous
from tfsetup.environment.ptx_patch import set_patch
from tfsetup.environment.records import remove_overwritten, remove_packages
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.users_files import users_work
from tfsetup.environment.venv import Venv
from tfsetup.install.sync import restore_shared_files
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest
from tfsetup.packages.ownership import is_tfsetups, needed_by
from tfsetup.payload.journal import Change, identity, is_folder
from tfsetup.system import trees

# What a new venv and our hooks consist of. Any other file is the user's.
_NOT_THE_USERS = re.compile(
    r"pyvenv\.cfg|\.lock|lib64|.*/__pycache__/[^/]+\.pyc"
    r"|(bin|Scripts)/(pythonw?[0-9.]*(\.exe)?|.thon|(de)?activate(\.\w+|_this\.py)?|pydoc\.bat)"
    r"|tfsetup/(manifest\.json|lock(\.previous)?\.txt|(de)?activate\.\w+|(stack|previous)/.+)"
    rf"|.*/site-packages/(_virtualenv\.(py|pth)|tfsetup\.pth|{STARTUP_MODULE}\.py)"
)


@dataclass(frozen=True)
class Removal:
    packages: tuple[str, ...]
    kept: tuple[str, ...]  # added by tfsetup, but the user's packages now depend on them
    files: list[Change]  # every path in the venv, if the whole venv is removed
    kernel: str | None

    @property
    def removes_venv(self) -> bool:
        return bool(self.files)


def plan_removal(venv: Venv, manifest: Manifest) -> Removal:
    packages = venv.packages()
    ours = {name for name in manifest.added if name in packages and is_tfsetups(packages[name], manifest)}
    users = [package for name, package in packages.items() if name not in ours]
    whole = _own_files(venv, manifest) if manifest.created_venv and not users else None
    others = {name: package for name, package in packages.items() if name not in manifest.plan.build_names & ours}
    kept = set() if whole else ours & (needed_by(users, others, manifest.plan) | {"pip"})
    return Removal(tuple(sorted(ours - kept)), tuple(sorted(kept)), whole or [], manifest.kernel)


def _own_files(venv: Venv, manifest: Manifest) -> list[Change] | None:
    """A removal for each path in the venv. None if any file there is the user's."""
    packages = list(venv.packages().values())
    site = venv.site_packages.relative_to(venv.root)
    owned = {os.path.normpath(os.path.join(site, path)) for package in packages for path in package.files}
    owned.update(toolkit_files(venv))
    removals: list[Change] = []
    for parent, folders, names in os.walk(venv.root):
        folders[:] = [name for name in folders if not name.startswith(trees.OWN_PREFIX)]
        prefix = os.path.relpath(parent, venv.root)
        for name in (*folders, *names):
            path, found = os.path.normpath(os.path.join(prefix, name)), identity(os.path.join(parent, name))
            if name.startswith(trees.OWN_PREFIX):
                continue
            if not (is_folder(found) or path in owned or _is_scaffolding(venv, path)):
                return None
            removals.append((path, found, None))
    is_edited = scripts_digest(venv) != manifest.scripts_digest or users_work(venv, (path for path, _, _ in removals))
    return None if is_edited else sorted(removals, key=lambda removal: removal[0])


def _is_scaffolding(venv: Venv, path: str) -> bool:
    if path == ".gitignore":
        return (venv.root / path).read_bytes().strip() == b"*"
    if path == "CACHEDIR.TAG":
        return (venv.root / path).read_bytes().startswith(b"Signature: ")
    return _NOT_THE_USERS.fullmatch(path.replace(os.sep, "/")) is not None


def uninstall(venv: Venv, progress: Progress) -> Removal:
    transaction = Transaction(venv)
    if not transaction.has_leftovers:
        venv.require_manifest()
    with transaction.begin(progress):
        removal = plan_removal(venv, venv.require_manifest())
        if removal.removes_venv:
            transaction.discard_venv(removal.files)
        else:
            _remove_from_stage(transaction, removal, progress)
            transaction.commit()
    if removal.kernel:
        remove_kernel(Path(removal.kernel), venv)
    return removal


def _remove_from_stage(transaction: Transaction, removal: Removal, progress: Progress) -> None:
    stage = transaction.stage
    transaction.clone()
    remove_hooks(stage)
    remove_overwritten(stage, transaction.venv.require_manifest().added)
    forget_previous(stage)
    if removal.packages:
        progress.step(f"Removing {len(removal.packages)} packages")
        packages = stage.packages()
        remove_packages(stage, (packages[name] for name in removal.packages))
        restore_shared_files(transaction, stage.packages().values())
    set_patch(stage, {})
    for path in (stage.manifest_file, stage.lock_file):
        path.unlink(missing_ok=True)
    if not any(stage.records.iterdir()):
        stage.records.rmdir()
