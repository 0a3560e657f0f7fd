"""Keeps a venv's Jupyter kernel in step with an install."""

import dataclasses
import os
from pathlib import Path

from msgspec.structs import replace

from tfsetup.environment.jupyter import register_kernel, remove_kernel
from tfsetup.environment.transaction import update_manifest
from tfsetup.install.candidate import Outcome
from tfsetup.model.progress import Progress


def with_kernel(outcome: Outcome, name: str, progress: Progress) -> Outcome:
    venv = outcome.venv
    manifest = venv.require_manifest()
    known = Path(manifest.kernel) if manifest.kernel and os.path.isdir(manifest.kernel) else None
    folder = known if known and not name else register_kernel(venv, name or None)
    if folder == known:
        return dataclasses.replace(outcome, kernel=folder)
    if known:
        remove_kernel(known, venv)
    update_manifest(venv, lambda now: replace(now, kernel=str(folder)), progress)
    changes = (*outcome.changes, f"add the Jupyter kernel {folder.name}")
    return dataclasses.replace(outcome, changed=True, changes=changes, kernel=folder)


def without_dead_kernel(outcome: Outcome, progress: Progress) -> Outcome:
    """Jupyter would go on offering a kernel that cannot start without ipykernel."""
    venv = outcome.venv
    manifest = venv.require_manifest()
    if not manifest.kernel or manifest.hooks_only or "ipykernel" in venv.packages():
        return outcome
    folder = Path(manifest.kernel)
    removed = [f"remove the Jupyter kernel {folder.name}"] if remove_kernel(folder, venv) else []
    update_manifest(venv, lambda now: replace(now, kernel=None), progress)
    return dataclasses.replace(outcome, changes=(*removed, *outcome.changes))
