"""How a venv differs from the project that it is for."""

from collections.abc import Iterator

from msgspec.structs import asdict

from tfsetup.environment.state import recorded_entries
from tfsetup.environment.venv import Venv
from tfsetup.model.base import minor_of
from tfsetup.model.manifest import Manifest
from tfsetup.model.requirement import allows_python, in_short
from tfsetup.packages.lock import not_among
from tfsetup.packages.variants import Variant
from tfsetup.request.locked import changes_since_lock, under_lock
from tfsetup.request.merge import merge_request, storable
from tfsetup.request.options import InstallOptions, Project

_KEYS = {"tensorflow": "tf", "assume_gpus": "assume-gpu"}
_NOT_COMPARED = ("project_keys", "project_lines", "settings", "sources", "listed")


def is_lock_stale(project: Project) -> bool:
    return bool(project.lock and changes_since_lock(project))


def project_drift(project: Project, venv: Venv, manifest: Manifest) -> Iterator[str]:
    if is_lock_stale(project):
        yield " ".join([f"{project.lock_file.name} is stale.", *changes_since_lock(project)])
        return
    if keys := _changed_keys(under_lock(project) if project.lock else project, manifest):
        yield f"{project.file.name} differs from the last install in: {', '.join(keys)}."
    if project.lock is None or manifest.hooks_only:
        return
    plan = manifest.plan
    variant = Variant(plan.platform, plan.python, plan.backend)
    if variant not in project.lock.variants:
        yield f"{project.lock_file.name} has no packages for this venv's Python and device."
        return
    entries = project.lock.entries_for(variant)
    names = [entry.name or str(entry.url) for entry in not_among(entries, recorded_entries(venv))]
    if manifest.stack and all(stack.versions != manifest.stack for stack in project.lock.stacks):
        names.append("the CUDA stack")
    if names:
        yield f"{project.lock_file.name} has other versions of {in_short(names)}."


def _changed_keys(project: Project, manifest: Manifest) -> list[str]:
    merged = merge_request(InstallOptions(project=project), manifest).request
    old, new = (asdict(each) | asdict(each.settings) for each in (manifest.request, storable(merged)))
    keys = [name for name in new if name not in _NOT_COMPARED and (new[name] or None) != (old[name] or None)]
    if "tensorboard" in keys and new["tensorboard"] is None:  # a venv keeps it unless the project says no
        keys.remove("tensorboard")
    if storable(merged).sources.rules != manifest.request.sources.rules:
        keys.append("sources")
    python = manifest.plan.python
    if minor_of(merged.python or python) != python or not (
        merged.python or allows_python(merged.python_range or "", python)
    ):
        keys.append("python")
    return [_KEYS.get(name, name.replace("_", "-")) for name in keys]
